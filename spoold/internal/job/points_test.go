package job

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

var goodSweeps = []struct{ source, want string }{
	{"sweep = { z = [1, 2], a = ['x', 0.5] }", "z,a 1,x 1,0.5 2,x 2,0.5"},
	{"[sweep]\nz.from = 1\nz.to = 2\n[sweep.a]\nfrom = 5\nto = 5", "z,a 1,5 2,5"},
	{"sweep.n = '1..3'", "n 1 2 3"},
	{"sweep.n = '08..12..2'", "n 08 10 12"},
	{"sweep.n = '3 .. 1'", "n 3 2 1"},
	{"sweep.n = { from = 0, to = 10, step = 4 }", "n 0 4 8"},
	{"sweep.x = { from = -0.1, to = 0.3, step = 1e-1 }", "x -0.1 0.0 0.1 0.2 0.3"},
	{"ranks = [1, 4]", "ranks 1 4"},
	{"ranks = [1, 4]\nrepeat = 2\nsweep.n = [7, 8]", "n,ranks,run 7,1,1 7,1,2 7,4,1 7,4,2 8,1,1 8,1,2 8,4,1 8,4,2"},
}

func TestValues(t *testing.T) {
	for _, c := range goodSweeps {
		s := mustParse(t, "program = 'p'\n"+c.source)
		got := strings.Join(s.Columns(), ",")
		for i := range s.Points() {
			got += " " + strings.Join(s.Values(i), ",")
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.source, got, c.want)
		}
	}
}

func TestPointFillsInNames(t *testing.T) {
	s := mustParse(t, `program = "p"
		args = ["--n={n}", "{word}", "{print}"]
		stdin = "/in/{n}"
		inputs = ["/mesh{n}"]
		env = { N = "{n}{n}" }
		sweep = { n = "1..500000", word = ["a", "{n}"] }`).Spec
	want := Spec{
		Program: "p", Args: list{"--n=500000", "{n}", "{print}"}, Stdin: "/in/500000", Inputs: list{"/mesh500000"},
		Env: map[string]string{"N": "500000500000"}, Ranks: 1,
	}
	s.Point(0) // must leave s as it was
	if got := s.Point(MaxPoints - 1); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if stored, _ := json.Marshal(s); len(stored) > 300 {
		t.Errorf("a range was expanded to %d bytes", len(stored))
	}
}

func TestPointOfAStudy(t *testing.T) {
	s := mustParse(t, "program = 'p'\nargs = ['{ranks}.{run}']\nranks = [1, 4]\nrepeat = 3")
	if got, want := s.Point(4), (Spec{Program: "p", Args: list{"4.2"}, Ranks: 4}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
