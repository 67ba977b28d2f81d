package storeurl_test

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

func TestSpaceAndLetterCaseAreIgnored(t *testing.T) {
	for typed, clean := range map[string]string{
		" REDIS://Host:1/2 \n":                                    "redis://Host:1/2",
		"redis: // User:Pass@ host / 2 ? Pool_Size = 3 &":         "redis://User:Pass@host/2?pool_size=3",
		"redis://user:p@ss@[::1]:1":                               "redis://user:p@ss@[::1]:1/",
		"redis://[::1]":                                           "redis://[::1]/",
		"mongodb://a:1, b:2?replicaSet=RS":                        "mongodb://a:1,b:2/?replicaset=RS",
		"mongodb://a/?readPreferenceTags=x:y&readPreferenceTags=": "mongodb://a/?readpreferencetags=x:y&readpreferencetags=",
	} {
		u, err := storeurl.ParseServer(typed)
		require.NoError(t, err, typed)
		require.Equal(t, clean, u.String())
	}
}

func TestBadURLsNameTheCauseAndNotThePassword(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                   "no scheme",
		"secret@host":                        "no scheme",
		"redis:host:1":                       "needs //",
		"redis:/user:secret@host":            "needs //",
		"redis://":                           "no host",
		"redis:///1":                         "no host",
		"redis://:secret":                    "no host",
		"redis://user:secret@:1":             "no host",
		"mongodb://a,,b":                     "no host",
		"redis://user:secret":                "port",
		"redis://host:":                      "port",
		"redis://host:0":                     "port",
		"mongodb://a:1,b:65536":              "port",
		"redis://user:secret/x@host":         "@ after its host",
		"redis://user:x?secret@host":         "@ after its host",
		"redis:user:x?secret@host":           "@ after its host",
		"redis://user:1#secret@host":         "@ after its host",
		"redis://host#secret":                "%23",
		"redis://host?db=1;password=secret":  "semicolon",
		"redis://host?password=secret%":      `"password" has a %`,
		"redis://host?namespace=":            `"namespace" has no value`,
		"redis://host?namespace":             `"namespace" has no value`,
		"redis://host?key=secret&KEY=secret": `"key" is given twice`,
	} {
		_, err := storeurl.ParseServer(text)
		require.ErrorIs(t, err, store.ErrInvalid, text)
		require.ErrorContains(t, err, cause, text)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestTakeRemovesAndDecodesAParameter(t *testing.T) {
	u, err := storeurl.Parse("sqlite:/a b/%41@#.db?NameSpace=a%26b&other=%26")
	require.NoError(t, err)
	require.Equal(t, "a&b", u.Take("namespace"))
	require.Empty(t, u.Take("namespace"))
	require.Equal(t, "sqlite:/a b/%41@#.db?other=%26", u.String())
	require.ErrorContains(t, u.NoParams(), `unknown URL parameter "other"`)
	u.Take("other")
	require.NoError(t, u.NoParams())
}

func TestADriversComplaintLosesThePassword(t *testing.T) {
	const text = "redis://user:%zsecret@host"
	u, err := storeurl.Parse(text)
	require.NoError(t, err)
	_, quotesAPart := url.Parse(u.String())
	for _, complaint := range []error{quotesAPart, fmt.Errorf("can't use %s", text)} {
		require.ErrorIs(t, u.Invalid(complaint), store.ErrInvalid)
		require.NotContains(t, u.Invalid(complaint).Error(), "%z")
	}
}

func TestOutagesAreToldFromMistakesAndRefusals(t *testing.T) {
	u, err := storeurl.Parse("mongodb+srv://host")
	require.NoError(t, err)
	lookup := u.Invalid(fmt.Errorf("error parsing uri: %w", &net.DNSError{IsTimeout: true}))
	require.ErrorIs(t, lookup, store.ErrUnavailable)
	require.NotErrorIs(t, lookup, store.ErrInvalid)

	require.NoError(t, storeurl.Unreachable(nil))
	require.ErrorIs(t, storeurl.Unreachable(errors.New("reset")), store.ErrUnavailable)
	require.NotErrorIs(t, storeurl.Unreachable(store.NewerFormat(2)), store.ErrUnavailable)
}
