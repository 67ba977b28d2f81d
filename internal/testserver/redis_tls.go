package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Certificate is for 127.0.0.1, serves both ends of a connection, and is its own authority.
type Certificate struct {
	// CertFile and KeyFile are in PEM.
	CertFile, KeyFile string

	roots *x509.CertPool
}

// NewCertificate makes a certificate whose files last as long as the test.
func NewCertificate(tb testing.TB) *Certificate {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(tb, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(tb, err)

	dir := tb.TempDir()
	c := &Certificate{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), x509.NewCertPool()}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	c.roots.AppendCertsFromPEM(certPEM)
	require.NoError(tb, os.WriteFile(c.CertFile, certPEM, 0o600))
	require.NoError(tb, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return c
}

// Client returns a configuration that trusts the certificate.
func (c *Certificate) Client() *tls.Config {
	return &tls.Config{RootCAs: c.roots, MinVersion: tls.VersionTLS12}
}

// Param returns the parameter that makes a Redis store's URL trust the certificate.
func (c *Certificate) Param() string { return "tls_ca_file=" + url.QueryEscape(c.CertFile) }

// RedisTLS is like [Redis], for a server that speaks only TLS. Its URL trusts the certificate.
func RedisTLS(c *Certificate, args ...string) Spec {
	spec := Redis(append([]string{
		"--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile, "--tls-ca-cert-file", c.CertFile,
		"--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes",
	}, args...)...)
	plain := spec.Args
	spec.Args = func(s *Server) []string { return append(plain(s), "--port", "0", "--tls-port", strconv.Itoa(s.Port)) }
	spec.URL = func(addr string) string { return "rediss://" + addr + "?" + c.Param() }
	return spec
}
