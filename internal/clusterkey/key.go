// Package clusterkey turns one shared secret into mutual TLS 1.3.
//
// Each holder of a key derives the same Ed25519 identity from it, and accepts
// only peers that prove that identity. Names and dates play no part, so a host
// with a wrong clock or many addresses still connects.
package clusterkey

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"spoolkit/internal/durable"
)

// Bounds on a key file, in bytes.
const (
	minSize = 32
	maxSize = 4096
)

// ErrWrongKey is the handshake's error when the peer holds another key.
var ErrWrongKey = errors.New("the peer holds a different cluster key")

// Key is a cluster's secret, as its file holds it.
type Key []byte

// Path returns where a daemon's key is installed.
func Path(daemon string) string { return "/etc/spoolkit/" + daemon + ".key" }

// New returns a random key. It is printable and has no spaces.
func New() Key {
	secret := make([]byte, minSize)
	_, _ = rand.Read(secret) // it never fails
	return hex.AppendEncode(nil, secret)
}

// Create writes a new key to path for its owner alone. If path exists, it is
// left as it is and the error is fs.ErrExist.
func Create(path string) (Key, error) {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, ".key")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	key := New()
	_, err = fmt.Fprintf(file, "%s\n", []byte(key))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(file.Name(), path); err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	return key, durable.SyncDir(dir)
}

// Load reads a key file that only its owner and group can read and only its
// owner can write. Space around the key, which an editor may change, is ignored.
func Load(path string) (Key, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: a key must be a plain file", path)
	case info.Mode()&0o026 != 0:
		return nil, fmt.Errorf("%s: others can read or change this key; chmod 600 it, or 640 for a group", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, err
	}
	// A few of 32 raw random bytes may happen to look like space.
	key := bytes.Trim(data, " \t\r\n")
	if len(data) < minSize || len(data) > maxSize || len(key) < minSize-4 {
		return nil, fmt.Errorf("%s: a key holds %d to %d random bytes; make one with keygen", path, minSize, maxSize)
	}
	return key, nil
}

// TLS needs a certificate around the public key, but nothing reads the rest of
// it. This is the least that parses: no names, no span of time, no signature.
// Making a signed one would cost as much as a handshake.
const (
	ed25519ID       = "\x30\x05\x06\x03\x2b\x65\x70"
	noName, epoch   = "\x30\x00", "\x17\x0d700101000000Z"
	certificateHead = "\x30\x66\x30\x5a\x02\x01\x01" + ed25519ID + noName + "\x30\x1e" + epoch + epoch + noName +
		"\x30\x2a" + ed25519ID + "\x03\x21\x00"
	certificateTail = ed25519ID + "\x03\x01\x00"
)

// TLS returns a configuration, for clients and servers alike, that connects
// only to holders of k with the same purpose, which is the daemon's name.
func (k Key) TLS(purpose string) (*tls.Config, error) {
	seed, err := hkdf.Key(sha256.New, k, nil, "spoolkit cluster key 1: "+purpose, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := ed25519.PublicKey(private[ed25519.SeedSize:])
	der := slices.Concat([]byte(certificateHead), public, []byte(certificateTail))
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// The handshake proves that the peer holds its certificate's private
		// key. Comparing the public key replaces the checks of chain and name.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}
