package packaging

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

var daemons = []string{"spoold", "castd", "timeserverd"}

// manual returns the text of the pages that match a pattern, as a reader sees it.
func manual(t *testing.T, pattern string) string {
	t.Helper()
	pages, _ := filepath.Glob(lab.Source("man/" + pattern))
	if len(pages) == 0 {
		t.Fatalf("no page matches man/%s", pattern)
	}
	text := run(t, exec.Command(lab.NeedProgram(t, "mandoc"), slices.Concat([]string{"-Tascii", "-Owidth=999"}, pages)...))
	return regexp.MustCompile(".\b").ReplaceAllString(text, "")
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func hasWord(text, word string) bool {
	return regexp.MustCompile(`(^|[^\w-])` + regexp.QuoteMeta(word) + `($|[^\w-])`).MatchString(text)
}

// items returns the heads of the list items and sections of some pages. A word
// in passing does not document a key or a subcommand; an entry of its own does.
func items(t *testing.T, pattern string) (heads []string) {
	t.Helper()
	pages, _ := filepath.Glob(lab.Source("man/" + pattern))
	for _, page := range pages {
		source, err := os.ReadFile(page)
		lab.Must(t, err)
		heads = append(heads, captures(`(?m)^\.(?:It|Ss) ((?s:.*? Xo\n.*?\n\.Xc)??.*)`, string(source))...)
	}
	return heads
}

// hasEntry reports whether one head has all of the words.
func hasEntry(heads []string, words ...string) bool {
	return slices.ContainsFunc(heads, func(head string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !hasWord(head, word) })
	})
}

func TestCommandsAreDocumented(t *testing.T) {
	t.Parallel()
	for _, daemon := range daemons {
		program, pages := lab.Build(t, "spoolkit/"+daemon), daemon+"*.[178]"
		text, entries, flags := manual(t, pages), items(t, pages), 0
		var visit func(path []string)
		visit = func(path []string) {
			help := run(t, exec.Command(program, append(path, "--help")...))
			_, help, _ = strings.Cut(help, "Usage:\n")
			for _, flag := range captures(`(?m)^ +((?:-\w, )?--[\w-]+)`, help) {
				flags++
				for spelling := range strings.SplitSeq(flag, ", ") {
					if !strings.HasSuffix(flag, "--help") && !hasWord(text, spelling) {
						t.Errorf("man/%s lacks %s, of %s", pages, spelling, strings.Join(append([]string{daemon}, path...), " "))
					}
				}
			}
			for _, section := range captures(`\n\n(?:.*:)\n((?:  [a-z].*\n)+)`, strings.ReplaceAll(help, "Examples:\n", "")) {
				for _, name := range captures(`(?m)^  ([a-z-]+)  *[A-Z]`, section) {
					if name == "help" || name == "completion" { // the same in all three; spoolkit(7) has them
						continue
					}
					if !hasEntry(entries, append(path, name)...) {
						t.Errorf("man/%s has no entry for %s", pages, strings.Join(append(path, name), " "))
					}
					visit(slices.Concat(path, []string{name}))
				}
			}
		}
		visit(nil)
		if flags < 10 {
			t.Errorf("found only %d flags of %s; has the form of --help changed?", flags, daemon)
		}
	}
}

// source returns the Go code below a folder, without its tests.
func source(t *testing.T, dir string) string {
	t.Helper()
	var code []byte
	lab.Must(t, filepath.WalkDir(lab.Source(dir), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		content, err := os.ReadFile(path)
		code = append(code, content...)
		return err
	}))
	return string(code)
}

// tomlKeys returns the keys of each struct that has a toml tag. An exported
// field with no tag is a key too.
func tomlKeys(code string) (keys []string) {
	for _, fields := range captures(`(?s)\ntype \w+ struct \{(\n.*?)\n\}`, code) {
		if strings.Contains(fields, "`toml:") {
			keys = append(keys, captures(`toml:"(\w+)`, fields)...)
			untagged := captures("(?m)^\t([A-Z]\\w*(?:, \\w+)*) [^`\n]*$", fields)
			keys = append(keys, captures(`(\w+)`, strings.ToLower(strings.Join(untagged, " ")))...)
		}
	}
	return keys
}

func TestKeysAreDocumented(t *testing.T) {
	t.Parallel()
	keys := map[string][]string{
		"spoold-job.5": captures(`"(\w+)"`, strings.Join(captures(`(?s)var keys = \[\]string\{(.*?)\}`, source(t, "spoold/internal/job")), "")),
	}
	for _, daemon := range daemons {
		keys[daemon+".toml.5"] = tomlKeys(source(t, daemon))
	}
	for page, names := range keys {
		if len(names) == 0 {
			t.Errorf("found no keys for %s; has their declaration changed?", page)
		}
		entries := items(t, page)
		for _, name := range names {
			if !hasEntry(entries, "Cm", name) && !hasEntry(entries, "Ic", name) && !hasEntry(entries, "["+name+"]") {
				t.Errorf("man/%s has no entry for %s", page, name)
			}
		}
	}
}

func TestSpoolkitLeadsToEveryPage(t *testing.T) {
	t.Parallel()
	text := manual(t, "spoolkit.7")
	pages, _ := filepath.Glob(lab.Source("man/*.[1-8]"))
	for _, page := range pages {
		name := regexp.MustCompile(`\.(\d)$`).ReplaceAllString(filepath.Base(page), "($1)")
		if name != "spoolkit(7)" && !strings.Contains(text, name) {
			t.Errorf("spoolkit(7) does not refer to %s", name)
		}
	}
	for _, name := range captures(`\b((?:spool|castd|timeserverd)[\w.-]*\(\d\))`, manual(t, "*.[1-8]")) {
		if _, err := os.Stat(lab.Source("man/" + strings.NewReplacer("(", ".", ")", "").Replace(name))); err != nil {
			t.Errorf("the manual refers to %s, which does not exist", name)
		}
	}
}
