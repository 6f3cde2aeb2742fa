package packaging

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

// The version that is built, and one of the same length to upgrade to.
const version, nextVersion = "1.0+test1", "1.0+test2"

// release is a fresh clone of the source, and the package that was built in it.
type release struct{ clone, deb string }

func (r release) make(t *testing.T, args ...string) string {
	t.Helper()
	// Without -trimpath, the libraries that the other tests compiled will do.
	return run(t, exec.Command("make", slices.Concat([]string{"-s", "-C", r.clone, "BUILDFLAGS=", "VERSION=" + version}, args)...))
}

// newRelease clones the tree as a commit of it would be now.
func newRelease(t *testing.T) release {
	for _, program := range []string{"git", "make", "dpkg-deb"} {
		lab.NeedProgram(t, program)
	}
	dir := lab.TempDir(t)
	run(t, exec.Command("sh", "-ec", `cd "$1"
		unset $(git rev-parse --local-env-vars)
		export GIT_CONFIG_GLOBAL=/dev/null
		git init -q --bare origin
		git --git-dir=origin --work-tree="$2" add -A
		git --git-dir=origin --work-tree="$2" -c user.name=test -c user.email=test@example.org commit -qm tree
		git clone -q "file://$1/origin" clone`, "sh", dir, lab.Source(".")))
	r := release{dir + "/clone", dir + "/clone/dist/spoolkit_" + version + "_" + runtime.GOARCH + ".deb"}
	r.make(t, "deb")
	return r
}

func TestRelease(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	for name, test := range map[string]func(*testing.T, release){
		"lintian": lintian, "staged": stagedInstall, "demo": demo, "package": packageUnderSystemd, "source": sourceUnderSystemd,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

func lintian(t *testing.T, r release) {
	run(t, exec.Command(lab.NeedProgram(t, "lintian"), "--no-cfg", "--allow-root", "--fail-on", "error", r.deb))
}

func demo(t *testing.T, r release) {
	lab.NeedProgram(t, "mpicc")
	if out := r.make(t, "--old-file=all", "demo"); !strings.Contains(out, "3.14159") {
		t.Errorf("make demo printed:\n%s", out)
	}
}

// filesBelow returns the paths of all but the folders, as if dir were the root.
func filesBelow(t *testing.T, dir string) (paths []string) {
	lab.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, strings.TrimPrefix(path, dir))
		}
		return err
	}))
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	lab.Must(t, err)
	return string(content)
}

func stagedInstall(t *testing.T, r release) {
	const prefix, edited = "/opt/kit", "scripts = true\n"
	root := filepath.Join(t.TempDir(), "a root")
	where, config := []string{"PREFIX=" + prefix, "DESTDIR=" + root}, root+"/etc/spoolkit/spoold.toml"
	r.make(t, append(where, "install")...)

	installed := filesBelow(t, root)
	for _, daemon := range daemons {
		for _, path := range []string{
			"/etc/spoolkit/@.toml", prefix + "/share/man/man8/@.8", prefix + "/share/man/man5/@.toml.5",
			prefix + "/share/bash-completion/completions/@", prefix + "/share/zsh/site-functions/_@", prefix + "/share/fish/vendor_completions.d/@.fish",
			prefix + "/share/spoolkit/001.sql", prefix + "/share/doc/spoolkit/examples/pi.c",
		} {
			if path = strings.ReplaceAll(path, "@", daemon); read(t, root+path) == "" {
				t.Errorf("%s is empty", path)
			}
		}
		if out := run(t, exec.Command(root+prefix+"/bin/"+daemon, "--version")); !strings.Contains(out, version) {
			t.Errorf("%s --version printed %q", daemon, out)
		}
		if unit := read(t, root+prefix+"/lib/systemd/system/"+daemon+".service"); !strings.Contains(unit, "ExecStart="+prefix+"/bin/"+daemon) {
			t.Errorf("the unit of %s ignores PREFIX:\n%s", daemon, unit)
		}
	}
	if info, err := os.Stat(config); err != nil || info.Mode() != 0o600 {
		t.Errorf("spoold.toml, which may hold a password, is not private: %v %v", info, err)
	}

	lab.Must(t, os.WriteFile(config, []byte(edited), 0o600))
	r.make(t, append(where, "install")...)
	if again := filesBelow(t, root); !slices.Equal(again, installed) {
		t.Errorf("a second install left %q, and the first %q", again, installed)
	}
	r.make(t, append(where, "uninstall")...)
	if left := filesBelow(t, root); len(left) != 1 || read(t, config) != edited {
		t.Errorf("only the edited configuration should remain, as it was; found %q", left)
	}
}
