package job

import (
	"reflect"
	"strings"
	"testing"
)

var goodScripts = []struct {
	options string
	want    Spec
}{
	{"#!/bin/sh", Spec{}},
	{"#SBATCH -t 10", Spec{Timeout: 600 * second}},
	{"#SBATCH -t10:30", Spec{Timeout: 630 * second}},
	{"#SBATCH --time 0:90:00", Spec{Timeout: 90 * minute}},
	{"#SBATCH --time=2-12", Spec{Timeout: 60 * hour}},
	{"#SBATCH --time=0-01:30", Spec{Timeout: 90 * minute}},
	{"#SBATCH --time=1-00:00:01", Spec{Timeout: 24*hour + second}},
	{"#SBATCH --time=UNLIMITED", Spec{Ignored: list{"--time with no limit"}}},
	{"#SBATCH -N 2-4", Spec{Nodes: 2}},
	{"#SBATCH -c 4", Spec{Ranks: 1, Nodes: 1, PerNode: 1, Threads: 4}},
	{"#SBATCH --nodes=2 --ntasks-per-node=4 #it's enough", Spec{Ranks: 8, Nodes: 2, PerNode: 4}},
	{
		"#!/bin/bash -l\n##SBATCH -n 99\n# SBATCH -n 98\n#SBATCH\t--job-name=\"my run\" --exclusive -n8 -p short\n" +
			"#SBATCH --cpus-per-task 2 --output=out.%j -p long\n#PBS -l nodes=7",
		Spec{Title: "my run", Ranks: 8, Threads: 2, Ignored: list{"--exclusive", "-p", "--output", "#PBS lines beside #SBATCH lines"}},
	},
	{"module load mpi\n#SBATCH -n 2", Spec{Ignored: list{"#SBATCH lines after the first command"}}},
	{"#PBS -l walltime=10", Spec{Timeout: 10 * second}},
	{"#PBS -l walltime=100:00:00 -N run -V -j oe", Spec{Timeout: 100 * hour, Title: "run", Ignored: list{"-V", "-j"}}},
	{"#PBS -l nodes=2:ppn=4:ib,walltime=5:00,mem=2gb", Spec{Ranks: 8, Nodes: 2, PerNode: 4, Timeout: 5 * minute, Ignored: list{"-l nodes:ib", "-l mem"}}},
	{"#PBS -lnodes=3", Spec{Ranks: 3, Nodes: 3, PerNode: 1}},
	{"#PBS -l procs=6", Spec{Ranks: 6}},
	{"#PBS -l select=2:ncpus=8:mpiprocs=4:mem=1gb", Spec{Ranks: 8, Nodes: 2, PerNode: 4, Threads: 2, Ignored: list{"-l select:mem"}}},
	{"#PBS -l select=ncpus=8", Spec{Ranks: 1, Nodes: 1, PerNode: 1, Threads: 8}},
	{"#PBS -l select=16:ncpus=1", Spec{Ranks: 16}},
	{"#PBS -J 1-9:4", Spec{Sweep: []Axis{{Name: "index", Ranges: []Range{{From: 1, Step: 4, Count: 3}}}}}},
}

func TestScripts(t *testing.T) {
	for _, c := range goodScripts {
		for way, source := range asSaved(c.options + "\nsrun ./a.out") {
			got := mustParse(t, source).Spec
			if strings.Contains(got.Script, "\r") || !strings.HasPrefix(got.Script, c.options[:4]) || !strings.Contains(got.Script, "\nsrun ./a.out") {
				t.Errorf("%q, %s: the script is %q", c.options, way, got.Script)
			}
			if got.Script = ""; !reflect.DeepEqual(got, c.want) {
				t.Errorf("%q, %s:\n got %+v\nwant %+v", c.options, way, got, c.want)
			}
		}
	}
}

func TestArray(t *testing.T) {
	s := mustParse(t, "#SBATCH --array=20,00-15:5%2\necho {index}").Spec
	want := Spec{Script: s.Script, Ranks: 1, Ignored: list{"the array's % limit"}, Env: map[string]string{
		"SLURM_ARRAY_TASK_ID": "5", "SLURM_ARRAY_TASK_COUNT": "5", "SLURM_ARRAY_TASK_MIN": "0", "SLURM_ARRAY_TASK_MAX": "20",
		"SLURM_ARRAY_TASK_STEP": "1", "PBS_ARRAYID": "5", "PBS_ARRAY_INDEX": "5",
	}}
	if got := s.Point(1); s.Points() != 5 || !reflect.DeepEqual(got, want) {
		t.Errorf("%d points; the second is %+v", s.Points(), got)
	}
}
