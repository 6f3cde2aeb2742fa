package main

import (
	"os"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func TestTheUnits(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.Options{Systemd: true}).Hosts[0]
	run := func(line string) string { t.Helper(); return h.Run("root", "sh", "-ec", line) }
	says := func(line, want string) {
		t.Helper()
		if got := run(line); !strings.Contains(got, want) {
			t.Fatalf("%s says %q, and not %q", line, got, want)
		}
	}
	run("install " + lab.Build(t, "spoolkit/castd") + " /usr/bin; mkdir -p /etc/spoolkit; mount -t tmpfs srv /srv; mount -t tmpfs mnt /mnt")
	for from, to := range map[string]string{"systemd/castd.service": "/lib/systemd/system/castd.service",
		"systemd/castd.socket": "/lib/systemd/system/castd.socket", "etc/castd.toml": "/etc/spoolkit/castd.toml"} {
		content, err := os.ReadFile(lab.Source(from))
		lab.Must(t, err)
		lab.Must(t, h.Do(func() error { return os.WriteFile(to, content, 0o644) }))
	}
	run("systemd-sysusers --inline 'u castd -'; systemctl daemon-reload; echo data >/tmp/file")
	says("! systemctl start castd.socket 2>&1", "Assertion failed")

	run("castd keygen; systemctl start castd.socket")
	const send = "castd --key /etc/spoolkit/castd.key -f /tmp/file localhost -o "
	says(send+"/var/lib/castd", "by daemon")
	says("stat -c %U /var/lib/castd/file", "castd")

	run(`echo 'roots = ["/srv", "/mnt"]' >/etc/spoolkit/castd.toml; systemctl reload castd`)
	lab.WaitFor(t, "the status line", func() bool {
		return run("systemctl show -P StatusText castd") == "transfers: 0; roots: /srv /mnt"
	})
	says("! "+send+"/mnt", "ReadWritePaths")
	run("echo 'rots = []' >/etc/spoolkit/castd.toml; ! systemctl reload castd")
	says(send+"/srv", "by daemon")
	says("systemctl stop castd; systemctl show -P Result castd", "success")
}
