package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

type list = []string

var goodFiles = []struct {
	source string
	want   Spec
	login  string // login/password
}{
	{source: "pi 1000000 10", want: Spec{Program: "pi", Args: list{"1000000"}, Timeout: 10 * second}},
	{source: "pi 1000000\n10", want: Spec{Program: "pi", Args: list{"1000000"}, Timeout: 10 * second}},
	{source: "# a week\n./lab/pi\t7d # no arguments", want: Spec{Program: "lab/pi", Timeout: 604800 * second}},
	{source: "pi n=5 #fff\n# limit\n1h 30m # at most", want: Spec{Program: "pi", Args: list{"n=5", "#fff"}, Timeout: 90 * minute}},
	{
		source: `echo "a  b" "" $HOME * C:\data : --mca "C:\d" 'say "hi"' it\'s "\"" a;b $(x) \\host\share 01:30:00`,
		want: Spec{Program: "echo", Timeout: 90 * minute, Args: list{
			"a  b", "", "$HOME", "*", `C:\data`, ":", "--mca", `C:\d`, `say "hi"`, "it's", `"`, "a;b", "$(x)", `\\host\share`,
		}},
	},
	{source: "sieve\nada\nopen sesame\n10", want: Spec{Program: "sieve", Timeout: 10 * second}, login: "ada/open sesame"},
	{
		source: "# lab 1\nsieve\nada\n#1 = fan\n# seconds\n10\na  b\n#fff\n'x'",
		want:   Spec{Program: "sieve", Timeout: 10 * second, Args: list{"a  b", "#fff", "'x'"}}, login: "ada/#1 = fan",
	},
	{source: `program="pi"`, want: Spec{Program: "pi"}},
	{
		source: "# all of it\n" + `Program = "heat"
			args = ["a  b", "", "$HOME", "*", 'C:\data', ":", "--mca", 5, 0.250, 1e6, '''' 1.0 ''', true]
			timeout = 01:30:00
			warn = "5m"
			ranks = 8
			nodes = "2"
			ranks_per_node = 4
			threads = 2
			stdin = "/in"
			inputs = "/mesh"
			after = ["mesh", 12]
			retries = 1
			login = 1234
			password = "pw"
			[env]
			MODE = "fast"
			THREADS = 3`,
		want: Spec{
			Program: "heat", Args: list{"a  b", "", "$HOME", "*", `C:\data`, ":", "--mca", "5", "0.250", "1e6", "' 1.0 ", "true"},
			Timeout: 90 * minute, Warn: 5 * minute, Ranks: 8, Nodes: 2, PerNode: 4, Threads: 2, Stdin: "/in", Inputs: list{"/mesh"},
			After: list{"mesh", "12"}, Retries: 1, Env: map[string]string{"MODE": "fast", "THREADS": "3"},
		},
		login: "1234/pw",
	},
	{
		source: "program = 'pi'\nargs = '-n \"a b\"'\ntimeout = 10\nranks = [1, 2]\nrepeat = 3",
		want:   Spec{Program: "pi", Args: list{"-n", "a b"}, Timeout: 10 * second, Sizes: []int{1, 2}, Repeat: 3},
	},
}

// asSaved returns a file in the ways that people save it.
func asSaved(source string) map[string]string {
	source += "\n"
	crlf := strings.ReplaceAll(source, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(source)
	return map[string]string{
		"clean": source, "CRLF": crlf, "BOM": "\uFEFF" + source, "UTF-16LE": little, "UTF-16BE": big,
		"blank lines":      "\n" + strings.ReplaceAll(source, "\n", "\n \n"),
		"trailing spaces":  strings.ReplaceAll(source, "\n", " \t\n"),
		"no final newline": strings.TrimSuffix(source, "\n"),
	}
}

func mustParse(t *testing.T, source string) File {
	t.Helper()
	f, err := Parse([]byte(source))
	if err != nil {
		t.Fatalf("%q: %v", source, err)
	}
	return f
}

func TestForms(t *testing.T) {
	for _, c := range goodFiles {
		for way, source := range asSaved(c.source) {
			f := mustParse(t, source)
			if login := strings.Trim(f.Login+"/"+f.Password, "/"); !reflect.DeepEqual(f.Spec, c.want) || login != c.login {
				t.Errorf("%q, %s:\n got %+v %s\nwant %+v %s", c.source, way, f.Spec, login, c.want, c.login)
			}
		}
	}
}

// badFiles hold "s3cret" wherever a message might be tempted to quote them.
var badFiles = []struct{ source, want string }{
	{"# nothing", "line 1: the file holds no job"},
	{"s3cret", "line 1: there is no timeout"},
	{"pi -5", "line 1: the last word is the timeout, and is not a duration; try"},
	{"pi ten", "line 1: the last word is the timeout"},
	{"pi 0", "line 1: the last word is the timeout"},
	{"pi\n\ns3cret", "line 3: the second line is the timeout"},
	{"pi 's3cret 10", "line 1: a quote is not closed"},
	{`pi s3cret\ b 10`, "line 1: a backslash ends a word"},
	{"pi “s3cret b” 10", "line 1: an argument starts with a curly quote"},
	{"/bin/s3cret 10", "line 1: the program is outside EXE"},
	{"a/../../s3cret 10", "line 1: the program is outside EXE"},
	{`"" 10`, "line 1: no program is named"},
	{"#\npi s3cret\xe8 10", "line 2: this is not UTF-8 text"},
	{"\x7fELF\x00s3cret", "line 1: this is not UTF-8 text"},
	{"pi\nada\ns3cret", "line 3: three lines are no form of job"},
	{"pi\nada\n10\ns3cret", "line 4: the fourth line is not a timeout"},
	{"pi " + strings.Repeat("x", 128<<10) + " 10", "line 1: one argument or variable passes"},
	{strings.Repeat("#", 1<<20+1), "the file is larger than 1 MiB"},
	{"timeout = 5", "no program is named"},
	{"program = 'pi'\npassword = s3cret", "line 2: this is not TOML"},
	{"program = 'pi'\ns3cret\n", "line 2: this is not TOML"},
	{"program = 'pi'\ns3cret = 1", "line 2: unknown key; the keys are program,"},
	{"program = 'pi'\ntimout = 1", "line 2: unknown key; did you mean timeout?"},
	{"program = 'pi'\nnp = 1", "line 2: unknown key; did you mean ranks?"},
	{"program = 'pi'\n[s3cret]\na = 1", "line 2: unknown key"},
	{"s3cret = 1\ns3cret = 2", "line 2: a key is given twice"},
	{"program = 'pi'\nranks = 1\nRANKS = 2", "a key is given twice"},
	{`stdin = "C:\s3cret"`, "line 1: a backslash in double quotes"},
	{`stdin = "C:\Users\s3cret"`, "line 1: a backslash in double quotes"},
	{"program = \"s3cret\nranks = 1", "line 1: a quote is not closed"},
	{"['" + strings.Repeat("k", 20000) + "']\na = 1", "line 1: the keys take more than 16 KiB"},
	{"args = ['s3cret' 'b']", "line 1: a list lacks a comma"},
	{"args = " + strings.Repeat("[", 1000), "line 1: brackets are nested too deep"},
	{"program = 'pi'\nargs = [['s3cret']]", "line 2: args is not a list of texts"},
	{"program = 'pi'\nargs = [\"\\u0000\"]", "line 2: args holds a NUL"},
	{"program = 'pi'\ntimeout = 's3cret'", "line 2: timeout is not a duration"},
	{"program = 'pi'\ntimeout = -5", "line 2: timeout is not a duration"},
	{"program = 'pi'\ntimeout = 60\nwarn = 60", "line 3: warn counts back"},
	{"program = 'pi'\nranks = 's3cret'", "line 2: ranks is not a whole number"},
	{"program = 'pi'\nranks = 0", "line 2: ranks is not a whole number from 1"},
	{"program = 'pi'\nranks = 9999999", "line 2: ranks is past its limit"},
	{"program = 'pi'\nranks = [1, 0]", "line 2: ranks is not a list of whole numbers"},
	{"program = 'pi'\nranks = [1, 1]", "line 2: a size is listed twice"},
	{"program = 'pi'\nranks = 1\nnodes = 2", "line 3: there are more nodes than ranks"},
	{"program = 'pi'\nrepeat = 2", "line 2: repeat belongs to a scaling study"},
	{"program = 'pi'\nenv = { 's3cret!' = 1 }", "line 2: a variable's name"},
	{"program = 'pi'\npassword = 's3cret'", "line 2: login and password go together"},
	{"program = 'pi'\nlogin = 'ada'\npassword = 0x10", "line 3: password is not text"},
	{"program = 'pi'\n[env]\nA = 1\nPassword = 's3cret'", "line 4: this setting is inside env or sweep"},
	{"program = 'pi'\n[env]\nLOGIN = 'a'\nPASSWORD = 's3cret'", "line 4: this setting is inside env or sweep"},
	{"program = 'pi'\n[sweep]\nn = [1]\npassword = 's3cret'", "line 4: this setting is inside env or sweep"},
	{"program = 'pi'\n[sweep]\nm = [1]\nn = 's3cret'", "line 4: a parameter of a sweep is a list or a range"},
	{"program = 'pi'\nsweep.n = []", "line 2: a parameter has no values"},
	{"program = 'pi'\nsweep.n = '1..5..0'", "line 2: a range's step leads nowhere"},
	{"program = 'pi'\nsweep.ranks = [1, 2]", "line 2: a sweep fills in {name} and changes no setting"},
	{"program = 'pi'\nargs = ['{s3cret}']\nsweep.n = [1]", "line 3: a parameter is never used"},
	{"program = 'pi'\nsweep.n = '0..1000000'", "line 2: there are more than 1000000 points"},
	{"program = 'pi'\nsweep = {a = '1..65536', b = '1..65536', c = '1..65536', d = '1..65536'}", "more than 1000000 points"},
	{"program = 'pi'\nranks = [1]\nsweep.n = '1..9'", "line 3: a scaling study plots at most 8"},
	{"program = 'pi'\nargs = ['" + strings.Repeat("{n}", 999) + "']\nsweep.n = ['" + strings.Repeat("x", 999) + "']", "line 2: one argument"},
	{"#!/bin/sh\n#SBATCH -n 2", "line 2: the script has no command"},
	{"#SBATCH -n s3cret\ntrue", "line 1: the count of ranks is not a whole number"},
	{"#SBATCH s3cret=2\ntrue", "line 1: a word here is no option"},
	{"#SBATCH --time = 10\ntrue", "line 1: the time limit is not"},
	{"#SBATCH -t -5\ntrue", "line 1: the time limit is not"},
	{"#SBATCH -t ten\ntrue", "line 1: the time limit is not"},
	{"#SBATCH -a 5-1\ntrue", "line 1: an array is"},
	{"#SBATCH -a 1-5,3\ntrue", "line 1: the array's ranges overlap"},
	{"#SBATCH -N 1\n#SBATCH -n 4 --ntasks-per-node=2\ntrue", "line 2: there are more ranks than nodes times"},
	{"#PBS -l nodes=s3cret:ppn=2\ntrue", "line 1: the count of nodes"},
	{"#PBS -l select=1:ncpus=2+1:ncpus=4\ntrue", "line 1: nodes of several kinds"},
}

func TestRejections(t *testing.T) {
	for _, c := range badFiles {
		_, err := Parse([]byte(c.source))
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.80q: got %v, want %s", c.source, err, c.want)
		}
	}
}

func TestLine(t *testing.T) {
	for source, want := range map[string]string{
		"\npi 5\n10":         "2 3 0",
		"pi\nada\npw\n\n10":  "1 5 0",
		"#\n#SBATCH -n2\nls": "1 0 2",
		"# ranks = 2\nranks = 1\nprogram = 'pi'\ntimeout = 1": "3 4 2",
	} {
		f := mustParse(t, source)
		if got := fmt.Sprint(f.Line("program"), f.Line("timeout"), f.Line("ranks")); got != want {
			t.Errorf("%q: got %s, want %s", source, got, want)
		}
	}
}

func TestCommandIsOneLineThatReadsBack(t *testing.T) {
	spec := Spec{Program: "echo", Args: list{"a  b", "", "it's", `C:\data`, "#"}, Timeout: second}
	if got := mustParse(t, spec.Command()+" 1").Spec; !reflect.DeepEqual(got, spec) {
		t.Errorf("%s reads back as %+v", spec.Command(), got)
	}
	if got := (Spec{Program: "echo", Args: list{"a\nstate: done"}}).Command(); got != `echo 'a\nstate: done'` {
		t.Error(got)
	}
}

func TestCheckRefusesWhatJSONWouldChange(t *testing.T) {
	if err := (Spec{Program: "pi", Args: list{"caf\xe9"}}).Check(); err == nil {
		t.Error("an argument in Latin-1 passed")
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range goodFiles {
		f.Add(c.source)
	}
	for _, c := range badFiles {
		f.Add(c.source[:min(len(c.source), 200)])
	}
	for _, c := range goodScripts {
		f.Add(c.options + "\ntrue")
	}
	for _, c := range goodSweeps {
		f.Add("program = 'p'\n" + c.source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		file, err := Parse([]byte(source))
		if err != nil {
			if strings.Contains(err.Error(), "s3cret") {
				t.Fatalf("the message quotes the file: %v", err)
			}
			return
		}
		var stored Spec
		data, _ := json.Marshal(file.Spec)
		if err := json.Unmarshal(data, &stored); err != nil || !reflect.DeepEqual(stored, file.Spec) || stored.Check() != nil {
			t.Fatalf("%#v is stored as %#v: %v", file.Spec, stored, err)
		}
		if n := stored.Points(); n > 0 && (stored.Point(n-1).Points() != 0 || len(stored.Values(n-1)) != len(stored.Columns())) {
			t.Fatalf("the last point of %#v is wrong", stored)
		}
	})
}
