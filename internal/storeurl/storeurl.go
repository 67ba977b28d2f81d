// Package storeurl takes Turnlock's own parameters out of a store's URL, and words the
// errors of opening one so that they never show a password.
package storeurl

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/turnlock/turnlock/store"
)

// URL is a store's URL, split only as far as all stores agree. net/url would refuse
// MongoDB's lists of hosts, and reinterpret a file's path.
type URL struct {
	// Scheme is in lower case.
	Scheme string
	// Rest is what lies between the scheme's colon and the query.
	Rest   string
	params []string // name=value, with the name in lower case and the value still escaped
}

// Parse splits a URL. Space around its parts, and the letter case of the scheme and of
// parameters' names, are ignored.
func Parse(text string) (*URL, error) {
	scheme, rest, ok := strings.Cut(text, ":")
	if !ok {
		return nil, Invalidf("the store's URL has no scheme, such as redis:// or sqlite:")
	}
	rest, query, _ := strings.Cut(rest, "?")
	u := &URL{Scheme: strings.ToLower(strings.TrimSpace(scheme)), Rest: strings.TrimSpace(rest)}
	// An unescaped / ? or # in a password ends the host early. Part of the password would
	// then be taken for a host, a path or a parameter, and be looked up or shown.
	if after := strings.TrimLeft(u.Rest, "/") + "?" + query; u.Scheme != "sqlite" {
		if strings.Contains(after[strings.IndexAny(after, "/?#"):], "@") {
			return nil, Invalidf("the store's URL has an @ after its host; percent-encode " +
				"special characters in a password or parameter (/ is %%2F, ? is %%3F, # is %%23, @ is %%40)")
		}
		if strings.Contains(after, "#") {
			return nil, Invalidf("the store's URL has a #; write it as %%23")
		}
	}
	if err := u.parseQuery(query); err != nil {
		return nil, u.explain(err)
	}
	return u, nil
}

func (u *URL) parseQuery(query string) error {
	// One driver would split at it, and another would drop the parameter without a word.
	if strings.Contains(query, ";") {
		return Invalidf("the URL's parameters have a semicolon; separate them with &, or write it as %%3B")
	}
	seen, afterPassword := map[string]bool{}, false
	for param := range strings.SplitSeq(query, "&") {
		if strings.TrimSpace(param) == "" {
			continue
		}
		name, value, named := strings.Cut(param, "=")
		name, value = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(value)
		_, err := url.QueryUnescape(value)
		switch {
		case afterPassword && !named: // most likely the rest of that password
			return Invalidf("a URL parameter after a password has no value; write an & in a password as %%26")
		case err != nil:
			return Invalidf("the URL parameter %q has a %% that is not an escape; write it as %%25", name)
		case name == "readpreferencetags": // MongoDB's list, which may end with an empty item
		case value == "": // most likely an unset variable, and the default would be other locks
			return Invalidf("the URL parameter %q has no value", name)
		case seen[name]:
			return Invalidf("the URL parameter %q is given twice", name)
		}
		seen[name], afterPassword = true, strings.HasSuffix(name, "password")
		u.params = append(u.params, name+"="+value)
	}
	return nil
}

// ParseServer is [Parse] for a URL that must name its servers. Left to a driver, a missing
// host would mean localhost, so each machine would have locks of its own.
func ParseServer(text string) (*URL, error) {
	u, err := Parse(text)
	if err != nil {
		return nil, err
	}
	rest, ok := strings.CutPrefix(u.Rest, "//")
	if !ok {
		return nil, Invalidf("the store's URL needs // after its scheme")
	}
	at := strings.LastIndexByte(rest, '@') + 1
	list, path, _ := strings.Cut(rest[at:], "/")
	hosts := strings.Split(list, ",")
	for i := range hosts {
		hosts[i] = strings.TrimSpace(hosts[i])
		if hosts[i] == "" || hosts[i][0] == ':' {
			return nil, Invalidf("the store's URL has no host")
		}
		// The port isn't shown: if the host was left out, it is the password.
		if _, port, ok := strings.Cut(hosts[i][strings.IndexByte(hosts[i], ']')+1:], ":"); ok {
			if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
				return nil, Invalidf("the store's URL has a port that is not a number from 1 to 65535")
			}
		}
	}
	u.Rest = "//" + strings.TrimSpace(rest[:at]) + strings.Join(hosts, ",") + "/" + strings.TrimSpace(path)
	return u, nil
}

// Family returns the scheme up to any plus sign.
func (u *URL) Family() string {
	family, _, _ := strings.Cut(u.Scheme, "+")
	return family
}

// Login returns the user and the password, still escaped and with their @, or nothing.
func (u *URL) Login() string {
	rest := strings.TrimPrefix(u.Rest, "//")
	return rest[:strings.LastIndexByte(rest, '@')+1]
}

// Hosts returns the servers that the URL names, and the path after them.
func (u *URL) Hosts() (hosts []string, path string) {
	list, path, _ := strings.Cut(strings.TrimPrefix(u.Rest, "//")[len(u.Login()):], "/")
	return strings.Split(list, ","), path
}

// Public returns the URL without its login, and without the parameters, which may hold one.
func (u *URL) Public() string {
	if u.Scheme == "sqlite" {
		return u.Scheme + ":" + u.Rest
	}
	hosts, path := u.Hosts()
	return strings.TrimSuffix(u.Scheme+"://"+strings.Join(hosts, ",")+"/"+path, "/")
}

// FilePath reads sqlite:PATH, sqlite://PATH and sqlite:~/PATH, whose parameters must have
// been taken. The path is literal.
func (u *URL) FilePath() (string, error) {
	path := strings.TrimPrefix(u.Rest, "//")
	if rest, ok := strings.CutPrefix(path, "~/"); ok { // no shell expands it after a colon
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: %w", store.ErrInvalid, err)
		}
		path = filepath.Join(home, rest)
	}
	return path, u.NoParams()
}

// Invalidf words an error that matches store.ErrInvalid.
func Invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrInvalid, fmt.Sprintf(format, args...))
}

// explain adds to an error about a parameter that it may be a part of a file's name.
func (u *URL) explain(err error) error {
	if u.Scheme == "sqlite" {
		return fmt.Errorf("%w; a ? starts the parameters, so the path in a sqlite: URL can't have one", err)
	}
	return err
}

// Take removes a parameter, whatever its letter case, and returns its value.
func (u *URL) Take(name string) (value string) {
	u.params = slices.DeleteFunc(u.params, func(param string) bool {
		n, v, _ := strings.Cut(param, "=")
		if strings.EqualFold(n, name) {
			value, _ = url.QueryUnescape(v) // checked by Parse
		}
		return strings.EqualFold(n, name)
	})
	return value
}

// TakeBool is [URL.Take] for true or false, in any letter case.
func (u *URL) TakeBool(name string, absent bool) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(cmp.Or(u.Take(name), strconv.FormatBool(absent))))
	if err != nil {
		return false, Invalidf("%s must be true or false", name)
	}
	return value, nil
}

// Authorities reads the certificates to trust, from the PEM file that a parameter has named.
func Authorities(param, path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", store.ErrInvalid, param, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, Invalidf("%s: %q has no PEM certificate", param, path)
	}
	return roots, nil
}

// NoParams returns an error if any parameter has not been taken.
func (u *URL) NoParams() error {
	if len(u.params) == 0 {
		return nil
	}
	name, _, _ := strings.Cut(u.params[0], "=")
	return u.explain(UnknownParam(name))
}

// UnknownParam is the error for a parameter that nothing reads.
func UnknownParam(name string) error {
	return Invalidf("unknown URL parameter %q", name)
}

// String returns the URL with the parameters that are left. It may hold a password.
func (u *URL) String() string {
	if len(u.params) == 0 {
		return u.Scheme + ":" + u.Rest
	}
	return u.Scheme + ":" + u.Rest + "?" + strings.Join(u.params, "&")
}

// Invalid wraps a driver's complaint about the URL in store.ErrInvalid, leaving out
// whatever may quote the password. A failed look-up of SRV records is an outage instead.
func (u *URL) Invalid(err error) error {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return Unreachable(lookup)
	}
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	text := err.Error()
	if strings.Contains(text, "invalid URL escape") {
		text = "a % is not followed by two hex digits; write it as %25"
	}
	if at := strings.LastIndexByte(u.Rest, '@'); at >= 0 {
		if _, password, _ := strings.Cut(u.Rest[:at], ":"); password != "" {
			text = strings.ReplaceAll(text, password, "***")
		}
	}
	return Invalidf("the store's URL: %s", text)
}

// Unreachable wraps a failure to reach a store in store.ErrUnavailable, unless it is a refusal.
func Unreachable(err error) error {
	if err == nil || errors.Is(err, store.ErrRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
}
