package tree

import "math"

// Bounds on a chunk. Smaller ones fill no TLS record. Larger ones gain little,
// and make a small change cost more.
const (
	MinChunk = 16 << 10
	MaxChunk = 64 << 10
)

const (
	overhead = 10e-6 // the paper's o: seconds that a host spends on a chunk
	framing  = 1.05  // what Ethernet, TCP and TLS add to the bytes
)

// ChunkSize returns the best chunk for size bytes on links of rate bytes a
// second: f/p, where p = sqrt(2·depth·f / (o·d)) (section IV), in whole pages.
func (p *Plan) ChunkSize(size int64, rate float64) int {
	const page = 4 << 10
	ideal := math.Sqrt(float64(size) * overhead * rate / float64(2*p.Depth()))
	return int(min(max(ideal, MinChunk), MaxChunk)) / page * page
}

// Predict returns the seconds that the broadcast takes once every host is
// connected: f/d + 2·depth·(chunk/d + o) (section IV). The paper adds p·o, but
// here a host works on one chunk while its link carries the next.
func (p *Plan) Predict(size int64, rate float64) float64 {
	chunk := float64(min(int64(p.ChunkSize(size, rate)), max(size, 1)))
	step := chunk * framing / rate
	return float64(size)/chunk*max(step, overhead) + float64(2*p.Depth())*(step+overhead)
}
