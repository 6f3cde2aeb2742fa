package report

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"spoolkit/spoold/internal/job"
)

// done makes a row for each time; a negative one is of a run that timed out.
func done(times ...float64) (rows []Row) {
	for _, seconds := range times {
		row := Row{"done", new(0), seconds}
		if seconds < 0 {
			row = Row{"timeout", nil, -seconds}
		}
		rows = append(rows, row)
	}
	return rows
}

func TestTable(t *testing.T) {
	for name, c := range map[string]struct {
		spec job.Spec
		rows []Row
		want string
	}{
		"values stay text": {
			job.Spec{Sweep: []job.Axis{{Name: "state", List: []string{"=1+1", "a,\"b\"\n", "-5"}}}},
			[]Row{{"done", new(0), 1.5}, {"failed", new(3), 0.25}, {State: "cancelled"}},
			`point,{state},state,exit,seconds 1,'=1+1,done,0,1.500 2,"a,""b""\n",failed,3,0.250 3,-5,cancelled,,`,
		},
		"the base is a median": {
			job.Spec{Sizes: []int{4, 1}, Repeat: 3}, done(2.5, 5, -60, 9, 50, 10),
			"point,ranks,run,state,exit,seconds,speedup,efficiency 1,4,1,done,0,2.500,4.000,1.000 2,4,2,done,0,5.000,2.000,0.500 " +
				"3,4,3,timeout,,60.000,, 4,1,1,done,0,9.000,1.111,1.111 5,1,2,done,0,50.000,0.200,0.200 6,1,3,done,0,10.000,1.000,1.000",
		},
		"the base is the smallest size that ran": {
			job.Spec{Sizes: []int{1, 2, 8}}, done(-60, 40, 20),
			"point,ranks,state,exit,seconds,speedup,efficiency 1,1,timeout,,60.000,, 2,2,done,0,40.000,1.000,1.000 3,8,done,0,20.000,2.000,0.500",
		},
		"each combination has its own base": {
			job.Spec{Sizes: []int{1, 2}, Sweep: []job.Axis{{Name: "n", List: []string{"a", "b"}}}}, done(4, 2, 30, 20),
			"point,n,ranks,state,exit,seconds,speedup,efficiency 1,a,1,done,0,4.000,1.000,1.000 2,a,2,done,0,2.000,2.000,1.000 " +
				"3,b,1,done,0,30.000,1.000,1.000 4,b,2,done,0,20.000,1.500,0.750",
		},
	} {
		var out strings.Builder
		if err := Table(&out, c.spec, c.rows); err != nil || out.String() != strings.ReplaceAll(c.want, " ", "\n")+"\n" {
			t.Errorf("%s: %v\n%s", name, err, &out)
		}
	}
}

func TestPlot(t *testing.T) {
	const title = "<script>&\x1b\xff"
	for _, c := range []struct {
		sizes  []int
		rows   []Row
		points int
		says   string
	}{
		{[]int{1, 2, 4, 8}, done(8, 4, 2.5, 2), 4, "50%"},
		{[]int{256, 2, 1}, done(0.01, 50, -99), 2, "3906%"},
		{[]int{1, 1024}, done(1, 900), 2, "1024"},
		{[]int{4}, done(1), 1, "Speed-up over 4 ranks; efficiency beside each point"},
		{[]int{1, 2}, done(-1, -1), 0, "No run ended as done, so there is no speed-up to show."},
	} {
		var out strings.Builder
		if err := Plot(&out, title, job.Spec{Sizes: c.sizes}, c.rows); err != nil {
			t.Fatal(err)
		}
		var svg struct {
			Texts  []string `xml:"text"`
			Points []struct {
				X float64 `xml:"cx,attr"`
				Y float64 `xml:"cy,attr"`
			} `xml:"circle"`
		}
		err := xml.Unmarshal([]byte(out.String()), &svg)
		if err != nil || svg.Texts[0] != `<script>&\x1b\xff` || !slices.Contains(svg.Texts, c.says) || len(svg.Points) != c.points {
			t.Errorf("%v: %v\n%s", c.sizes, err, &out)
		}
		for _, p := range svg.Points {
			if inside := p.X >= left && p.X <= right && p.Y >= top && p.Y <= bottom; !inside {
				t.Errorf("%v: %v is outside the plot", c.sizes, p)
			}
		}
	}
}
