package esrest

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

const (
	dialTimeout = 5 * time.Second
	idleConns   = 128
)

// Conn is a small client for those who have none. It resends nothing and follows no redirect.
type Conn struct {
	transport     *http.Transport
	nodes         []*url.URL
	current       atomic.Int64 // counts the nodes that have been given up on
	authorization string
}

// Dial reads a URL, whose other parameters must have been taken. It makes no request.
func Dial(u *storeurl.URL) (*Conn, error) {
	product, scheme, _ := strings.Cut(u.Scheme, "+")
	if !strings.HasPrefix(u.Rest, "//") || product != "elasticsearch" && product != "opensearch" || scheme != "http" && scheme != "https" {
		return nil, fmt.Errorf("%w: the URL must start with elasticsearch+https://, elasticsearch+http://, "+
			"opensearch+https:// or opensearch+http://", store.ErrInvalid)
	}
	apiKey, caFile := u.Take("api_key"), u.Take("ca_file")
	if err := u.NoParams(); err != nil {
		return nil, err
	}
	c := &Conn{transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout, MaxIdleConnsPerHost: idleConns, IdleConnTimeout: time.Minute,
		DisableCompression: true,
	}}
	hosts, prefix := u.Hosts()
	for _, host := range hosts {
		node, err := url.Parse(scheme + "://" + u.Login() + strings.TrimSpace(host) + "/" + prefix)
		if err != nil {
			return nil, u.Invalid(err)
		}
		if node.Hostname() == "" {
			return nil, fmt.Errorf("%w: the URL has no host", store.ErrInvalid)
		}
		node.Path = strings.TrimRight(node.Path, "/")
		c.nodes = append(c.nodes, node)
	}
	if err := errors.Join(c.authorize(c.nodes[0].User, apiKey), c.trust(scheme, caFile)); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Conn) authorize(user *url.Userinfo, apiKey string) error {
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	switch {
	case user != nil && apiKey != "":
		return storeurl.Invalidf("the URL has both a user and an api_key")
	case strings.ContainsFunc(apiKey, unicode.IsControl):
		return storeurl.Invalidf("the api_key has a control character")
	case user != nil:
		password, _ := user.Password()
		c.authorization = "Basic " + encode(user.Username()+":"+password)
	case strings.Contains(apiKey, ":"): // ID:KEY
		c.authorization = "ApiKey " + encode(apiKey)
	case apiKey != "": // in a query, the + of base64 reads as a space
		c.authorization = "ApiKey " + strings.ReplaceAll(apiKey, " ", "+")
	}
	return nil
}

func (c *Conn) trust(scheme, caFile string) error {
	if caFile == "" {
		return nil
	}
	if scheme != "https" {
		return storeurl.Invalidf("ca_file needs a URL with +https")
	}
	roots, err := storeurl.Authorities("ca_file", caFile)
	c.transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return err
}

// Perform is a [Client]. It stays with one node until that fails. A request moves on to the
// next node only if it couldn't connect.
func (c *Conn) Perform(req *http.Request) (res *http.Response, err error) {
	for range c.nodes {
		current := c.current.Load()
		node := c.nodes[current%int64(len(c.nodes))]
		out := req.Clone(req.Context())
		out.URL = &url.URL{Scheme: node.Scheme, Host: node.Host, Path: node.Path + req.URL.Path, RawQuery: req.URL.RawQuery}
		if req.URL.RawPath != "" {
			out.URL.RawPath = node.EscapedPath() + req.URL.RawPath
		}
		if c.authorization != "" {
			out.Header.Set("Authorization", c.authorization)
		}
		if err != nil && req.GetBody != nil {
			if out.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
		res, err = c.transport.RoundTrip(out)
		if errors.Is(err, context.Canceled) || err == nil && res.StatusCode < http.StatusBadGateway {
			break
		}
		c.current.CompareAndSwap(current, current+1)
		if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
			break
		}
	}
	return res, err
}

// Close closes the idle connections, and the others once they become idle.
func (c *Conn) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}
