package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"spoolkit/internal/config"
	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/job"
)

// submission is what submit's options say.
type submission struct {
	job.Spec
	timeout, name string
	wait          bool
}

func (s *spool) submitCommand() *cobra.Command {
	var given submission
	shaping := pflag.NewFlagSet("", pflag.ContinueOnError)
	shaping.IntVarP(&given.Ranks, "ranks", "n", 0, "run this many `ranks` (default: one on every live slot)")
	shaping.IntVarP(&given.Nodes, "nodes", "N", 0, "use exactly this many `hosts`")
	shaping.IntVar(&given.Threads, "threads", 0, "give each rank this many `slots`")
	shaping.StringVarP(&given.timeout, "timeout", "t", "", "end the job after this `time`, such as 90, 10m or 7d")
	shaping.StringSliceVar(&given.After, "after", nil, "start only when this `job` is done")
	cmd := &cobra.Command{
		Use:     "submit [--wait] {FILE... | [-n RANKS] [-t TIME] -- PROGRAM [ARG...]}",
		Short:   "Queue job files, or a program from EXE, and print the ids",
		Example: "  spoold submit heat.job\n  spoold submit -n 4 -t 10m --wait -- pi 1000000",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			shaped := false
			shaping.VisitAll(func(flag *pflag.Flag) { shaped = shaped || flag.Changed })
			switch dash := cmd.ArgsLenAtDash(); {
			case dash == 0:
				return s.submitProgram(&given, shaping, args)
			case dash > 0 || shaped:
				return service.WithStatus(service.Usage, errors.New("give job files alone, or options and then -- PROGRAM"))
			case given.name != "" && len(args) > 1:
				return service.WithStatus(service.Usage, errors.New("--name takes one job file"))
			}
			return s.submitFiles(&given, args)
		},
	}
	cmd.Flags().AddFlagSet(shaping)
	cmd.Flags().StringVar(&given.name, "name", "", "the job's `name` (default: the file's, or PROGRAM-ID)")
	cmd.Flags().BoolVarP(&given.wait, "wait", "w", false, "wait for the job, and exit with its status")
	return cmd
}

func (s *spool) submitProgram(given *submission, flags *pflag.FlagSet, args []string) (err error) {
	if given.Program, given.Args = args[0], args[1:]; given.timeout != "" {
		if given.Timeout, err = config.ParseDuration(given.timeout); err != nil {
			err = fmt.Errorf("--timeout %s: %w", given.timeout, err)
		}
	}
	for name, count := range map[string]int{"ranks": given.Ranks, "nodes": given.Nodes, "threads": given.Threads} {
		if flags.Changed(name) && count < 1 {
			err = fmt.Errorf("--%s must be 1 or more", name)
		}
	}
	for _, arg := range args {
		if !utf8.ValidString(arg) {
			err = fmt.Errorf("the argument %s is not UTF-8 text", arg)
		}
	}
	if err != nil {
		return service.WithStatus(service.Usage, err)
	}
	id, err := s.submit(control.Request{Spec: &given.Spec}, given.name)
	if err != nil {
		return err
	}
	return s.announce([]string{id}, given.wait, nil)
}

func (s *spool) submitFiles(given *submission, paths []string) error {
	files := make([]jobFile, len(paths))
	for i, path := range paths {
		file, name := os.Stdin, given.name
		if path != "-" {
			var err error
			if file, err = os.Open(path); err != nil {
				return service.WithStatus(service.NoInput, err)
			}
			name = cmp.Or(name, filepath.Base(path))
		}
		data, err := io.ReadAll(io.LimitReader(file, text.MaxFile+1))
		if err = cmp.Or(err, file.Close()); err != nil {
			return service.WithStatus(service.NoInput, err)
		}
		files[i] = jobFile{name, data}
	}
	ids := make([]string, len(paths))
	var err error
	for _, i := range neededFirst(files) {
		if ids[i], err = s.submit(control.Request{File: files[i].data}, files[i].name); err != nil {
			err = fmt.Errorf("%s: %w", paths[i], err)
			break
		}
	}
	return s.announce(slices.DeleteFunc(ids, func(id string) bool { return id == "" }), given.wait, err)
}

type jobFile struct {
	name string
	data []byte
}

// neededFirst orders files so that an after means the job among them, and not
// an earlier one of that name.
func neededFirst(files []jobFile) (order []int) {
	byName, seen := map[string]int{}, make([]bool, len(files))
	for i, file := range files {
		byName[job.NameOf(file.name)] = i
	}
	var visit func(i int)
	visit = func(i int) {
		if seen[i] {
			return
		}
		if seen[i] = true; len(files) > 1 {
			parsed, _ := job.Parse(files[i].data) // the daemon reports any fault
			for _, word := range parsed.After {
				if needed, among := byName[job.NameOf(word)]; among {
					visit(needed)
				}
			}
		}
		order = append(order, i)
	}
	for i := range files {
		visit(i)
	}
	return order
}

// announce prints the ids of the jobs that were queued before any failure, and may wait for them.
func (s *spool) announce(ids []string, wait bool, failure error) error {
	if len(ids) > 0 {
		failure = cmp.Or(failure, printText(strings.Join(ids, "\n")+"\n"))
	}
	if failure != nil || !wait {
		return failure
	}
	return s.wait(ids)
}

// submit returns the new job's id.
func (s *spool) submit(request control.Request, name string) (id string, err error) {
	if request.Dir, err = os.Getwd(); err != nil {
		return "", service.WithStatus(service.IOError, err)
	} else if !utf8.ValidString(request.Dir) {
		return "", service.WithStatus(service.BadInput, fmt.Errorf("the path %s is not UTF-8 text; submit from another folder", request.Dir))
	}
	request.Op = "submit"
	return idOf(s.call(request, name))
}

func idOf(response control.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return strconv.FormatUint(response.ID, 10), nil
}
