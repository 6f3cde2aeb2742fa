package text

import (
	"os/exec"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for _, saved := range []string{
		"a\nb\n", "a\r\nb\r\n", "a\rb\r", "\xef\xbb\xbfa\nb\n",
		"\xff\xfea\x00\r\x00\n\x00b\x00\n\x00", "\xfe\xff\x00a\x00\n\x00b\x00\n",
	} {
		if got := Decode([]byte(saved)); got != "a\nb\n" {
			t.Errorf("Decode(%q) = %q", saved, got)
		}
	}
}

func TestPrintable(t *testing.T) {
	for in, want := range map[string]string{
		"città 2": "città 2", "a\nb": `a\nb`, "\x1b[2J": `\x1b[2J`, "\xff": `\xff`, "\u202e": `\u202e`,
	} {
		if got := Printable(in); got != want {
			t.Errorf("Printable(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestCell(t *testing.T) {
	for in, want := range map[string]string{"=1+1": "'=1+1", "-5": "-5", "@x": "'@x", "a": "a", "": ""} {
		if got := Cell(in); got != want {
			t.Errorf("Cell(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestQuoteSurvivesAShell(t *testing.T) {
	words := []string{"a  b", "", "$HOME", "*", `C:\data`, "it's", "~", "a;b", "x\ny", "#"}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\0' `+Quote(words...)).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("the shell saw %q (%v), want %q", out, err, want)
	}
}
