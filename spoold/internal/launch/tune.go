package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Plain reports whether this machine lacks every fast network and accelerator
// that an MPI would look for.
func Plain() bool {
	for _, pattern := range []string{"/sys/class/infiniband/*", "/sys/class/cxi/*", "/sys/class/gni/*", "/sys/class/bxi/*",
		"/sys/class/accel/*", "/dev/hfi1*", "/dev/ipath*", "/dev/nvidia*", "/dev/kfd", "/dev/dxg"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return false
		}
	}
	return true
}

// Tuning returns the variables that keep an MPI from probing for hardware
// that plain hosts lack, which is most of a short job's time. It gives none
// that env or a parameter file sets, and only lengthens their exclusions.
func (l Launcher) Tuning(env []string) []string {
	settings := map[string]string{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		settings[name] = value
	}
	var tuning []string
	if !slices.ContainsFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "HWLOC_") }) {
		tuning = append(tuning, "HWLOC_PLUGINS_PATH=/nonexistent", "HWLOC_COMPONENTS=-pci,-linuxio")
	}
	if l.Family != OpenMPI || !l.readParameters(settings) {
		return tuning
	}
	// excluded returns what the site rules out, unless it chooses outright.
	excluded := func(framework string) ([]string, bool) {
		value := settings["OMPI_MCA_"+framework]
		list, negated := strings.CutPrefix(value, "^")
		return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }), negated || value == ""
	}
	_, anyMTL := excluded("mtl")
	if out, open := excluded("pml"); open && anyMTL && !slices.Contains(out, "ob1") {
		tuning = append(tuning, "OMPI_MCA_pml=ob1")
	}
	for _, rule := range [][]string{{"btl", "ofi", "uct", "openib", "usnic", "smcuda"}, {"osc", "ucx"},
		{"coll", "ucc", "hcoll", "cuda"}, {"accelerator", "cuda", "rocm"}} {
		if out, open := excluded(rule[0]); open {
			tuning = append(tuning, "OMPI_MCA_"+rule[0]+"=^"+strings.Join(append(out, rule[1:]...), ","))
		}
	}
	return tuning
}

// readParameters adds Open MPI's parameter files to settings, under what is
// there. It reports false if the site keeps its own where we do not look.
func (l Launcher) readParameters(settings map[string]string) bool {
	resolved, _ := filepath.EvalSymlinks(l.Path)
	prefix := filepath.Dir(filepath.Dir(resolved))
	files := []string{settings["HOME"] + "/.openmpi/mca-params.conf", prefix + "/etc/openmpi-mca-params.conf"}
	if prefix == "/usr" {
		files = append(files, "/etc/openmpi/openmpi-mca-params.conf")
	}
	found := false
	for i, path := range files {
		data, err := os.ReadFile(path)
		found = found || err == nil && i > 0
		own := map[string]string{}
		for line := range strings.Lines(string(data)) {
			line, _, _ = strings.Cut(line, "#")
			if name, value, ok := strings.Cut(line, "="); ok {
				own["OMPI_MCA_"+strings.TrimSpace(name)] = strings.Trim(value, " \t\r\n\"")
			}
		}
		for name, value := range own {
			if _, set := settings[name]; !set {
				settings[name] = value
			}
		}
	}
	return found && settings["OMPI_MCA_mca_base_param_files"]+settings["OMPI_MCA_mca_param_files"] == ""
}
