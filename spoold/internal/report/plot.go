package report

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strconv"

	"spoolkit/internal/text"
	"spoolkit/spoold/internal/job"
)

// The picture's size, and the edges of the plot inside it.
const (
	width, height = 760, 480
	left, right   = 70.0, 560.0
	top, bottom   = 75.0, 420.0
)

// colours stay apart for colour-blind readers.
var colours = [job.MaxCurves]string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255"}

// scale maps values from low to high onto coordinates from start to end.
type scale struct {
	low, high, start, end float64
	log                   bool
}

func (s scale) at(value float64) float64 {
	part := (value - s.low) / (s.high - s.low)
	if s.log {
		part = math.Log(value/s.low) / math.Log(s.high/s.low)
	}
	return s.start + part*(s.end-s.start)
}

// ticks returns round values that span the scale.
func (s scale) ticks() (ticks []float64) {
	if s.log {
		for power := math.Ceil(math.Log2(s.low)); math.Exp2(power) <= s.high; power++ {
			ticks = append(ticks, math.Exp2(power))
		}
		return ticks
	}
	step := math.Exp2(math.Ceil(math.Log2(s.high / 9)))
	for value := 0.0; value <= s.high; value += step {
		ticks = append(ticks, value)
	}
	return ticks
}

type plot struct {
	bytes.Buffer
	study
	sizes []int // rising
	x, y  scale
}

// Plot draws a study's speed-up against its ranks, beside the ideal, as SVG.
func Plot(w io.Writer, title string, spec job.Spec, rows []Row) error {
	if len(spec.Sizes) == 0 {
		return errors.New("only a scaling study has a speed-up")
	}
	p := plot{study: newStudy(spec, rows), sizes: slices.Sorted(slices.Values(spec.Sizes))}
	p.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">`, width, height)
	p.printf(`<rect width="100%%" height="100%%" fill="white"/>`)
	p.label(left, 32, `font-size="18" font-weight="bold"`, shorten(title, 50))
	if p.base == 0 {
		p.label(left, 54, "", "No run ended as done, so there is no speed-up to show.")
	} else {
		p.label(left, 54, `fill="#555"`, p.caption())
		p.fitScales()
		p.drawAxes()
		p.drawCurves()
	}
	p.printf(`</svg>`)
	_, err := p.WriteTo(w)
	return err
}

func (p *plot) caption() string {
	caption := "Speed-up over 1 rank"
	if p.base > 1 {
		caption = fmt.Sprintf("Speed-up over %d ranks", p.base)
	}
	if p.runs > 1 {
		caption += fmt.Sprintf("; median of %d runs", p.runs)
	}
	if len(p.curves) == 1 {
		caption += "; efficiency beside each point"
	}
	return caption
}

func (p *plot) fitScales() {
	largest := p.sizes[len(p.sizes)-1]
	low, high := 1.0, p.ideal(largest)
	for _, c := range p.curves {
		for size := range c.seconds {
			if speedup := p.speedup(c, size); speedup > 0 {
				low, high = min(low, speedup), max(high, speedup)
			}
		}
	}
	p.x, p.y = scale{0, float64(largest) * 1.05, left, right, false}, scale{0, high * 1.05, bottom, top, false}
	if largest > 16*p.base { // the small sizes would crowd into a corner
		p.x = scale{float64(p.sizes[0]) / 1.3, float64(largest) * 1.3, left, right, true}
		p.y = scale{low / 1.5, high * 1.3, bottom, top, true}
	}
}

func (p *plot) drawAxes() {
	for _, tick := range p.y.ticks() {
		p.printf(`<path d="M%g %.1fH%g" stroke="#e4e4e4"/>`, left, p.y.at(tick), right)
		p.label(left-8, p.y.at(tick)+4, `text-anchor="end"`, strconv.FormatFloat(tick, 'g', 7, 64))
	}
	for _, size := range p.labelled(28) {
		p.printf(`<path d="M%.1f %gV%g" stroke="#e4e4e4"/>`, p.x.at(float64(size)), top, bottom)
		p.label(p.x.at(float64(size)), bottom+20, `text-anchor="middle"`, strconv.Itoa(size))
	}
	p.printf(`<path d="M%g %gV%gH%g" fill="none" stroke="#333"/>`, left, top, bottom, right)
	p.label((left+right)/2, bottom+44, `text-anchor="middle"`, "ranks")
	p.label(-(top+bottom)/2, 22, `text-anchor="middle" transform="rotate(-90)"`, "speed-up")
}

// labelled returns the sizes, from the largest, that stand at least gap apart.
func (p *plot) labelled(gap float64) (sizes []int) {
	last := math.Inf(1)
	for _, size := range slices.Backward(p.sizes) {
		if x := p.x.at(float64(size)); last-x >= gap {
			sizes, last = append(sizes, size), x
		}
	}
	return sizes
}

func (p *plot) drawCurves() {
	const dashed = `stroke="#888" stroke-width="1.5" stroke-dasharray="6 4"`
	largest := p.sizes[len(p.sizes)-1]
	p.printf(`<path d="M%.1f %.1fL%.1f %.1f" %s/>`, p.x.at(float64(p.base)), p.y.at(1), p.x.at(float64(largest)), p.y.at(p.ideal(largest)), dashed)
	p.legend(0, dashed, "ideal")
	for i, c := range p.curves {
		colour, points := colours[i%len(colours)], ""
		for _, size := range p.sizes {
			speedup := p.speedup(c, size)
			if speedup == 0 {
				continue
			}
			x, y := p.x.at(float64(size)), p.y.at(speedup)
			points += fmt.Sprintf("%.1f,%.1f ", x, y)
			p.printf(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"><title>ranks %d, %.3f s, speed-up %.2f</title></circle>`,
				x, y, colour, size, c.seconds[size], speedup)
			if len(p.curves) == 1 && size != p.base && slices.Contains(p.labelled(28), size) {
				p.label(x+5, min(y+16, bottom-3), `font-size="11" fill="`+colour+`"`, fmt.Sprintf("%.0f%%", 100*speedup/p.ideal(size)))
			}
		}
		stroke := `stroke="` + colour + `" stroke-width="2"`
		p.printf(`<polyline points="%s" fill="none" %s/>`, points, stroke)
		if c.label == "" {
			c.label = "measured"
		}
		p.legend(i+1, stroke, c.label)
	}
}

func (p *plot) legend(place int, stroke, label string) {
	y := top + 10 + 22*float64(place)
	p.printf(`<path d="M%g %gh24" %s/>`, right+16, y, stroke)
	p.label(right+46, y+4, `font-size="12"`, shorten(label, 22))
}

func (p *plot) label(x, y float64, attributes, s string) {
	p.printf(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, html.EscapeString(s))
}

func (p *plot) printf(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// shorten makes s printable, and drops its middle if it has more than limit characters.
func shorten(s string, limit int) string {
	runes := []rune(text.Printable(s))
	if len(runes) > limit {
		runes = slices.Replace(runes, limit/2, len(runes)-limit/2+1, '…')
	}
	return string(runes)
}
