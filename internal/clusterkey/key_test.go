package clusterkey

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeygenMakesOnePrivateKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etc", "a.key")
	keygen := func() error {
		cmd := KeygenCommand("castd")
		cmd.SetArgs([]string{path})
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		return cmd.Execute()
	}
	if err := keygen(); err != nil {
		t.Fatal(err)
	}
	first, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := keygen(); err == nil || !strings.Contains(err.Error(), "exists") {
		t.Errorf("a second keygen: %v", err)
	}
	if _, err := Create(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("Create over a key: %v", err)
	}
	if second, _ := Load(path); !bytes.Equal(first, second) {
		t.Error("the key was replaced")
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("left %v", entries)
	}
}

func TestLoad(t *testing.T) {
	key := string(New())
	for _, c := range []struct {
		content string
		mode    fs.FileMode
		fault   string
	}{
		{key, 0o400, ""},
		{key + "\r\n\r\n", 0o640, ""},
		{key, 0o644, "chmod 600"},
		{key, 0o660, "chmod 600"},
		{"secret\n", 0o600, "32 to 4096"},
		{strings.Repeat("\n", 40), 0o600, "32 to 4096"},
		{strings.Repeat(key, 100), 0o600, "32 to 4096"},
	} {
		path := filepath.Join(t.TempDir(), "key")
		if err := errors.Join(os.WriteFile(path, []byte(c.content), 0o600), os.Chmod(path, c.mode)); err != nil {
			t.Fatal(err)
		}
		got, err := Load(path)
		if c.fault == "" && string(got) != key || c.fault != "" && (err == nil || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%.20q with mode %o: %v", c.content, c.mode, err)
		}
	}
}

func TestOnlyTheSameKeyAndPurposeConnect(t *testing.T) {
	config := func(key Key, purpose string) *tls.Config {
		made, err := key.TLS(purpose)
		if err != nil {
			t.Fatal(err)
		}
		return made
	}
	key := New()
	ours := config(key, "castd")
	if client, server := handshake(t, config(key, "castd"), ours); client != nil || server != nil {
		t.Errorf("the same key: client %v, server %v", client, server)
	}
	for name, other := range map[string]*tls.Config{"key": config(New(), "castd"), "purpose": config(key, "timeserverd")} {
		other.VerifyConnection = nil // so that our side's check is the one tested
		if client, _ := handshake(t, ours, other); !errors.Is(client, ErrWrongKey) {
			t.Errorf("a server with another %s: %v", name, client)
		}
		if _, server := handshake(t, other, ours); !errors.Is(server, ErrWrongKey) {
			t.Errorf("a client with another %s: %v", name, server)
		}
	}
	if _, server := handshake(t, &tls.Config{InsecureSkipVerify: true}, ours); server == nil {
		t.Error("a client with no key was let in")
	}
}

func handshake(t *testing.T, client, server *tls.Config) (clientErr, serverErr error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = tls.Server(conn, server).Handshake()
		}
		served <- err
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err == nil {
		defer conn.Close()
	}
	return err, <-served
}
