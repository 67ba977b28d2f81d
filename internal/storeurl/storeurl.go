// Package storeurl takes Turnlock's own parameters out of a store's URL, and words the
// errors of opening one so that they never show a password.
package storeurl

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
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
	params []string // as written
}

// Parse splits a URL. Space around it is ignored.
func Parse(text string) (*URL, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(text), ":")
	if !ok {
		return nil, fmt.Errorf("%w: the store's URL has no scheme, such as redis:// or sqlite:", store.ErrInvalid)
	}
	u := &URL{Scheme: strings.ToLower(scheme)}
	rest, query, _ := strings.Cut(rest, "?")
	u.Rest, u.params = rest, strings.FieldsFunc(query, func(r rune) bool { return r == '&' })
	// An unescaped / ? or # in a password ends the host early. Part of the password would
	// then be taken for a host or a path, and be looked up or shown.
	if after, ok := strings.CutPrefix(rest+"?"+query, "//"); ok && u.Scheme != "sqlite" {
		if end := strings.IndexAny(after, "/?#"); strings.Contains(after[end:], "@") {
			return nil, fmt.Errorf("%w: the store's URL has an @ after its host; percent-encode "+
				"special characters in a password or parameter (/ is %%2F, ? is %%3F, # is %%23, @ is %%40)", store.ErrInvalid)
		}
	}
	seen := map[string]bool{}
	for _, param := range u.params {
		name, value, _ := strings.Cut(param, "=")
		if _, err := url.QueryUnescape(value); err != nil {
			return nil, fmt.Errorf("%w: the URL parameter %q has a %% that is not an escape; write it as %%25", store.ErrInvalid, name)
		}
		if name = strings.ToLower(name); seen[name] && name != "readpreferencetags" {
			return nil, fmt.Errorf("%w: the URL parameter %q is given twice", store.ErrInvalid, name)
		}
		seen[name] = true
	}
	return u, nil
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

// NoParams returns an error if any parameter has not been taken.
func (u *URL) NoParams() error {
	if len(u.params) == 0 {
		return nil
	}
	name, _, _ := strings.Cut(u.params[0], "=")
	return UnknownParam(name)
}

// UnknownParam is the error for a parameter that nothing reads.
func UnknownParam(name string) error {
	return fmt.Errorf("%w: unknown URL parameter %q", store.ErrInvalid, name)
}

// String returns the URL with the parameters that are left. It may hold a password.
func (u *URL) String() string {
	if len(u.params) == 0 {
		return u.Scheme + ":" + u.Rest
	}
	return u.Scheme + ":" + u.Rest + "?" + strings.Join(u.params, "&")
}

// Invalid wraps a driver's complaint about the URL in store.ErrInvalid, leaving out
// whatever may quote the password.
func (u *URL) Invalid(err error) error {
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
	return fmt.Errorf("%w: the store's URL: %s", store.ErrInvalid, text)
}

// Unreachable wraps a failure to reach a store in store.ErrUnavailable, unless it is a refusal.
func Unreachable(err error) error {
	if err == nil || errors.Is(err, store.ErrRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
}
