package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// chartVariable names a file for the row "hosts" to draw its figures in.
const chartVariable = "CASTD_CHART"

type line struct{ name, label, colour string }

var (
	hostCounts = []int{2, 4, 8, 16, 32, 64, 128}
	lines      = []line{
		{"taktuk", "taktuk, over ssh", "#8c564b"},
		{"ssh", "castd, over ssh", "#56a0d3"},
		{"udpcast", "udpcast", "#2a8a4a"},
		{"chain", "nc chain", "#d9730d"},
		{"castd", "castd, daemons", "#123f8c"},
	}
)

func scaling(b *bench.B) {
	const mbits, size = 25, 2 * mib
	seconds := map[string][]float64{}
	for _, count := range hostCounts {
		lab.Must(b, lab.Run(func(t lab.T) {
			c := newCluster(t, count, mbits, lab.Options{SSH: true, SharedHomes: true})
			c.Shape(1000)
			p := c.random(t, size)
			c.bySSH(t, p) // the first use
			c.Shape(mbits)
			fmt.Printf("  receivers: %d\n", count)
			ssh, taktuk, udpcast := c.contender("ssh", p, c.bySSH), c.contender("taktuk", p, c.byTakTuk), c.contender("udpcast", p, c.byUDPCast)
			ssh.Rounds, taktuk.Rounds, udpcast.Rounds = 1, 1, 1
			times := b.Compare(3, multiple, c.contender("castd", p, c.byDaemons), c.contender("chain", p, c.byChain), udpcast, ssh, taktuk)
			for _, line := range lines {
				seconds[line.name] = append(seconds[line.name], times[line.name].Median()*p.seconds)
			}
		}))
	}
	if path := os.Getenv(chartVariable); path != "" {
		lab.Must(b, os.WriteFile(path, []byte(chart(seconds, size*8/(mbits*1e6))), 0o644))
	}
}

// chart draws seconds against the number of hosts, both on log scales.
func chart(seconds map[string][]float64, oneCopy float64) string {
	const left, right, top, bottom, least, lineHeight = 60.0, 560.0, 50.0, 350.0, 0.5, 15.0
	most := 2 * least
	for _, times := range seconds {
		for slices.ContainsFunc(times, func(s float64) bool { return s > most }) {
			most *= 2
		}
	}
	x := func(i int) float64 { return left + (right-left)*float64(i)/float64(len(hostCounts)-1) }
	y := func(s float64) float64 { return bottom - (bottom-top)*math.Log(s/least)/math.Log(most/least) }
	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 425" font-family="sans-serif" font-size="13">`)
	draw(`<rect width="700" height="425" fill="white"/>`)
	draw(`<text x="%g" y="28" font-size="15" font-weight="bold">Time to copy 2 MiB to every host, on 25 Mbit/s links</text>`, left)
	draw(`<text x="%g" y="412" fill="#666">All hosts share %d cores. The nc chain and udpcast do not encrypt, and start before the clock.</text>`, left, runtime.NumCPU())
	for s := least; s <= most; s *= 2 {
		draw(`<path d="M%g %.1fH%g" stroke="#ddd"/><text x="%g" y="%.1f" text-anchor="end">%g s</text>`, left, y(s), right, left-8, y(s)+4, s)
	}
	for i, count := range hostCounts {
		draw(`<text x="%.1f" y="%g" text-anchor="middle">%d</text>`, x(i), bottom+20, count)
	}
	draw(`<text x="%g" y="%g" text-anchor="middle">receivers</text>`, (left+right)/2, bottom+40)
	draw(`<path d="M%g %.1fH%g" stroke="#666" stroke-dasharray="4"/>`, left, y(oneCopy), right)
	draw(`<text x="%g" y="%.1f" text-anchor="end" fill="#666">one copy, f/d</text>`, right, y(oneCopy)+15)
	end := func(l line) float64 { return seconds[l.name][len(hostCounts)-1] }
	label := 0.0 // each stays below the one before
	for _, line := range slices.SortedFunc(slices.Values(lines), func(a, b line) int { return cmp.Compare(end(b), end(a)) }) {
		var points []string
		for i, s := range seconds[line.name] {
			if !math.IsNaN(s) {
				points = append(points, fmt.Sprintf("%.1f,%.1f", x(i), y(s)))
				draw(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x(i), y(s), line.colour)
			}
		}
		if !math.IsNaN(end(line)) {
			label = max(y(end(line))+4, label+lineHeight)
			draw(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.Join(points, " "), line.colour)
			draw(`<text x="%g" y="%.1f" fill="%s">%s</text>`, right+10, label, line.colour, line.label)
		}
	}
	draw(`</svg>`)
	return svg.String()
}
