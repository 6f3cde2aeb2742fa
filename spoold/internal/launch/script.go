package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Call is a job script's own call of mpiexec, mpirun or srun.
type Call struct {
	Ranks   int // 0 for all that the job has
	PerNode int
	Nodes   int
	Hosts   []string
	Dir     string
	Env     []string // NAME=value, for the ranks
	Argv    []string
}

// arity gives the number of values that each option takes, less its dashes.
// Any other option takes none, unless it is joined to its value by "=".
var arity = map[string]int{
	"n": 1, "np": 1, "ntasks": 1, "c": 1, "cpus-per-task": 1, "N": 1, "nodes": 1,
	"ppn": 1, "perhost": 1, "npernode": 1, "ntasks-per-node": 1, "wdir": 1, "wd": 1, "chdir": 1, "D": 1,
	"f": 1, "hostfile": 1, "machinefile": 1, "H": 1, "host": 1, "hosts": 1, "w": 1, "nodelist": 1,
	"bind-to": 1, "map-by": 1, "rank-by": 1, "cpu-bind": 1, "cpu_bind": 1, "mpi": 1, "prefix": 1,
	"launcher": 1, "bootstrap": 1, "iface": 1, "genvlist": 1, "envlist": 1, "export": 1,
	"t": 1, "time": 1, "timeout": 1, "p": 1, "partition": 1, "J": 1, "job-name": 1, "mem": 1, "mem-per-cpu": 1, "m": 1, "distribution": 1,
	"A": 1, "account": 1, "gres": 1, "x": 1, "env": 2, "genv": 2, "mca": 2, "gmca": 2, "prtemca": 2,
}

// ParseCall reads the arguments of the launcher of that name. Options that
// name a host file, bind ranks or speak to another batch system are dropped.
func ParseCall(name string, args []string) (Call, error) {
	var call Call
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		word := args[0]
		if args = args[1:]; word == "--" {
			break
		}
		option, value, joined := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if len(word) > 2 && strings.Contains("nNc", word[1:2]) && strings.Trim(word[2:], "0123456789") == "" {
			option, value, joined = word[1:2], word[2:], true
		}
		if joined {
			args = append([]string{value}, args...)
		}
		count := arity[option]
		if joined {
			count = max(count, 1)
		}
		if len(args) < count {
			return call, fmt.Errorf("%s lacks its value", word)
		}
		if err := call.set(name, option, args[:count]); err != nil {
			return call, fmt.Errorf("%s: %w", word, err)
		}
		args = args[count:]
	}
	if call.Argv = args; len(args) == 0 {
		return call, errors.New("no program to run")
	}
	if name != "srun" && slices.Contains(args, ":") {
		return call, errors.New("several programs in one call are not supported")
	}
	return call, nil
}

func (c *Call) set(name, option string, values []string) error {
	var count *int
	switch option {
	case "n", "np", "ntasks":
		count = &c.Ranks
	case "ppn", "perhost", "npernode", "ntasks-per-node":
		count = &c.PerNode
	case "N", "nodes":
		count = map[bool]*int{true: &c.Nodes, false: &c.PerNode}[name == "srun"]
	case "map-by":
		if rule := strings.Split(values[0], ":"); len(rule) > 2 && rule[0] == "ppr" && rule[2] == "node" {
			count, values = &c.PerNode, rule[1:]
		}
	case "H", "host", "hosts", "w", "nodelist":
		for host := range strings.SplitSeq(values[0], ",") {
			host, _, _ = strings.Cut(host, ":")
			c.Hosts = append(c.Hosts, strings.ToLower(host))
		}
	case "wdir", "wd", "chdir", "D":
		c.Dir = values[0]
	case "x":
		if strings.Contains(values[0], "=") {
			c.Env = append(c.Env, values[0])
		}
	case "env", "genv":
		c.Env = append(c.Env, values[0]+"="+values[1])
	case "mca", "gmca":
		c.Env = append(c.Env, "OMPI_MCA_"+values[0]+"="+values[1])
	case "o", "output", "e", "error", "i", "input":
		return errors.New("not supported; redirect in the shell")
	}
	if count == nil {
		return nil
	}
	var err error
	if *count, err = strconv.Atoi(values[0]); err != nil || *count < 1 {
		return errors.New("the count must be 1 or more")
	}
	return nil
}

// Fit narrows a job's plan to what the call asks for, on the least busy hosts.
// Hosts that the call names count only if all of them are the job's.
func (c *Call) Fit(plan *Plan) error {
	named := slices.DeleteFunc(slices.Clone(plan.Seats), func(s Seat) bool { return !slices.Contains(c.Hosts, s.Host) })
	if len(named) > 0 && len(named) == len(slices.Compact(slices.Sorted(slices.Values(c.Hosts)))) {
		plan.Seats = named
	}
	slices.SortStableFunc(plan.Seats, func(a, b Seat) int { return cmp.Compare(a.Busy*b.Slots, b.Busy*a.Slots) })
	if c.Nodes > len(plan.Seats) {
		return fmt.Errorf("%d nodes are asked for, but the job has %d", c.Nodes, len(plan.Seats))
	} else if c.Nodes > 0 {
		plan.Seats = plan.Seats[:c.Nodes]
		if c.PerNode == 0 && c.Ranks > 0 {
			c.PerNode = (c.Ranks-1)/c.Nodes + 1
		}
	}
	if c.PerNode > 0 || c.Ranks > plan.Ranks() {
		for i, seat := range plan.Seats {
			plan.Seats[i].Ranks = min(cmp.Or(c.PerNode, seat.Slots), seat.Slots)
		}
	}
	left := cmp.Or(c.Ranks, plan.Ranks())
	if left > plan.Ranks() {
		return fmt.Errorf("%d ranks are asked for, but the job has room for %d; add #SBATCH --ntasks=%[1]d", left, plan.Ranks())
	}
	for i := range plan.Seats {
		plan.Seats[i].Ranks = min(plan.Seats[i].Ranks, left)
		left -= plan.Seats[i].Ranks
	}
	plan.Seats = slices.DeleteFunc(plan.Seats, func(s Seat) bool { return s.Ranks == 0 })
	return nil
}
