// Package launch knows the launchers of MPICH and Open MPI: which one a
// program needs, and how each is told where to run it.
package launch

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spoolkit/internal/text"
	"spoolkit/spoold/internal/folder"
)

// Family is an MPI implementation, with its derivatives.
type Family string

// The families that spoold can launch. The empty one stands for neither.
const (
	MPICH   Family = "MPICH"
	OpenMPI Family = "Open MPI"
)

// Launcher is an mpiexec.
type Launcher struct {
	Path   string
	Family Family
}

// Need is what a program was built with.
type Need struct {
	Family Family
	// Own is the launcher installed beside the library that the program's own
	// search path leads to, if there is one.
	Own string
}

const (
	maxLibraries = 64
	maxWords     = 64
)

var systemLibraries = []string{"/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"}

// Inspect finds the MPI of a command, and runs nothing. That is its program's,
// or else that of the first program named in its arguments, as after env or
// valgrind, or in its text if it is a script.
func Inspect(argv ...string) Need {
	if need := linked(argv[0]); need.Family != "" {
		return need
	}
	given := argv[1:min(len(argv), maxWords)]
	words := slices.Concat(given, scriptWords(argv[0]))
	for i, word := range words[:min(len(words), 2*maxWords)] {
		inPath, _ := exec.LookPath(word)
		for _, path := range []string{inPath, word, filepath.Join(filepath.Dir(argv[0]), filepath.Base(word))} {
			if need := linked(path); need.Family != "" && i < len(given) {
				return Need{Family: need.Family} // an argument must not choose a program to run
			} else if need.Family != "" {
				return need
			}
		}
	}
	return Need{}
}

var remark = text.Pattern(`(?m)(^|\s)#.*`)

// scriptWords returns the words of a script, the last first: a wrapper ends in its program.
func scriptWords(path string) []string {
	file, _, err := folder.OpenPlain(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	if !bytes.HasPrefix(data, []byte("#!")) {
		return nil
	}
	words := strings.FieldsFunc(remark().ReplaceAllString(string(data), " "), func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'=;", r) })
	slices.Reverse(words)
	return words
}

// linked finds the MPI that a program links to, directly or through other libraries.
func linked(program string) (need Need) {
	defer func() { _ = recover() }() // debug/elf may panic on a damaged file
	files := []string{program}
	for i := 0; i < len(files) && i < maxLibraries; i++ { // files grows
		libraries, search, static := readELF(files[i])
		if static != "" {
			return Need{Family: static}
		}
		for _, library := range libraries {
			if family := familyOf(library); family != "" {
				need = Need{Family: family}
				if path := locate(library, search); path != "" && !slices.Contains(systemLibraries[1:], filepath.Dir(path)) {
					need.Own = locate("mpiexec", []string{filepath.Dir(path) + "/../bin"})
				}
				return need
			}
		}
		for _, library := range libraries {
			if path := locate(library, slices.Concat(search, systemLibraries)); path != "" && !slices.Contains(files, path) {
				files = append(files, path)
			}
		}
	}
	return Need{}
}

func familyOf(library string) Family {
	switch {
	case strings.HasPrefix(library, "libmpich"), strings.HasPrefix(library, "libmpifort."), strings.HasPrefix(library, "libmpi.so.12"):
		return MPICH
	case strings.HasPrefix(library, "libmpi.so"), strings.HasPrefix(library, "libmpi_mpifh."):
		return OpenMPI
	}
	return ""
}

func readELF(path string) (libraries, search []string, static Family) {
	file, _, err := folder.OpenPlain(path)
	if err != nil {
		return nil, nil, ""
	}
	defer file.Close()
	object, err := elf.NewFile(file)
	if err != nil {
		return nil, nil, ""
	}
	// What cannot be read counts as absent.
	libraries, _ = object.ImportedLibraries()
	runPath, _ := object.DynString(elf.DT_RUNPATH)
	rPath, _ := object.DynString(elf.DT_RPATH)
	resolved, _ := filepath.EvalSymlinks(path)
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(resolved), "${ORIGIN}", filepath.Dir(resolved))
	search = filepath.SplitList(origin.Replace(strings.Join(append(runPath, rPath...), ":")))
	if names := object.Section(".strtab"); names != nil && names.Size < 64<<20 {
		data, _ := names.Data()
		if bytes.Contains(data, []byte("\x00MPIR_Init_thread\x00")) {
			static = MPICH
		} else if bytes.Contains(data, []byte("\x00ompi_mpi_init\x00")) {
			static = OpenMPI
		}
	}
	return libraries, search, static
}

func locate(name string, folders []string) string {
	for _, dir := range folders {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// Choose returns the launcher for a program: the one installed with its
// library, else the configured one, else one in path, whichever first matches.
// Under the wrong launcher, every rank would take itself for rank 0 of 1.
func Choose(need Need, configured, path string) (Launcher, error) {
	if need.Own != "" {
		return Launcher{need.Own, need.Family}, nil
	}
	var other Launcher
	for launcher := range Installed(configured, path) {
		if need.Family == "" || need.Family == launcher.Family {
			return launcher, nil
		}
		other = cmp.Or(other, launcher)
	}
	if other.Path != "" {
		return Launcher{}, fmt.Errorf("the program was built with %s, but %s is %s's; rebuild it with %[3]s, or install %[1]s",
			need.Family, other.Path, other.Family)
	}
	return Launcher{}, fmt.Errorf("no mpiexec was found; install %s, or set mpiexec in the configuration", cmp.Or(need.Family, "MPICH or Open MPI"))
}

// Installed yields the launchers at hand, the preferred one first.
func Installed(configured, path string) func(func(Launcher) bool) {
	return func(yield func(Launcher) bool) {
		candidates := []string{configured}
		if !strings.Contains(configured, "/") {
			candidates = nil
		}
		for _, name := range []string{configured, "mpiexec", "mpiexec.mpich", "mpiexec.openmpi", "mpiexec.hydra", "mpirun"} {
			for _, dir := range filepath.SplitList(path) {
				if name != "" && filepath.IsAbs(dir) {
					candidates = append(candidates, filepath.Join(dir, name))
				}
			}
		}
		for _, candidate := range candidates {
			if family := Identify(candidate); family != "" && !yield(Launcher{candidate, family}) {
				return
			}
		}
	}
}

// Identify tells whose launcher a file is, by its real name or else by asking it.
func Identify(path string) Family {
	resolved, err := filepath.EvalSymlinks(path)
	switch name := filepath.Base(resolved); {
	case err != nil, name == "spoold": // a job script's own mpiexec
		return ""
	case name == "mpiexec.hydra":
		return MPICH
	case name == "orterun":
		return OpenMPI
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	version, _ := exec.CommandContext(ctx, path, "--version").Output() // judged by what it says
	switch says := func(s string) bool { return bytes.Contains(version, []byte(s)) }; {
	case says("HYDRA"), says("Intel(R) MPI"):
		return MPICH
	case says("Open MPI"), says("OpenRTE"):
		return OpenMPI
	}
	return ""
}
