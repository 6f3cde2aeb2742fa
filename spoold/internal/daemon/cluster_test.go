package daemon_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

// onCluster runs a test under each MPI, on three hosts of one slot each, with
// root's daemon and the program probe.
func onCluster(t *testing.T, test func(*spool)) {
	t.Parallel()
	for _, mpi := range []string{"mpich", "openmpi"} {
		t.Run(mpi, func(t *testing.T) {
			t.Parallel()
			s := newCluster(t)
			s.sh("root", "cp $1 exe/probe", lab.BuildMPI(t, mpi, lab.Source("spoold/testdata/probe.c")))
			test(s)
		})
	}
}

func newCluster(t *testing.T) *spool {
	s := newSpool(t, "root", lab.Options{Hosts: 3, SSH: true})
	s.sh("root", `chmod 1777 in; printf 'localhost\nnode[1-2] slots=1\n' >hosts`)
	return s
}

func (s *spool) awaitHost(name, state string) {
	s.Helper()
	s.until("ada", fmt.Sprintf("spoold nodes | grep '^%s *%s'", name, state))
}

// leftOn returns the processes of ada's jobs on a host.
func leftOn(host *lab.Host) (left []string) {
	for _, p := range host.Processes() {
		if p.UID == lab.Users["ada"] && !slices.Contains([]string{"ssh", "sshd", "sshd-session", "spoold-agent"}, p.Name) {
			left = append(left, p.Name)
		}
	}
	return left
}

func TestRanksOnEveryHost(t *testing.T) {
	onCluster(t, func(s *spool) {
		s.start()
		s.drop("ada", "where.job", "probe where 100")
		s.contains(s.ends("ada/where", "done"), "hosts: node0:1,node1:1,node2:1\n")
		s.contains(s.read("out/ada/where.res"), "of 3 on node0", "of 3 on node1", "of 3 on node2")

		// Further jobs need no new login.
		logins := s.lab.Hosts[1].Run("root", "pgrep", "-f", "spoold-agent$")
		s.sh("ada", `spoold submit -w --name args -N 3 -- probe args : "a  b" '$HOME'; spoold submit -w --name out -- probe out`)
		s.equal(s.sh("ada", "sort out/ada/args.res; cat out/ada/out.res"), "0 [:][a  b][$HOME]\n1 [:][a  b][$HOME]\n2 [:][a  b][$HOME]\nwritten by rank 2")
		s.equal(s.lab.Hosts[1].Run("root", "pgrep", "-f", "spoold-agent$"), logins)

		s.refuses("ada", "spoold submit -w -- probe fail", "rank 2 on node2 exited with status 3")

		// A job need not have this host, and a script's launchers keep to its own.
		s.sh("root", "spoold drain node0")
		s.sh("ada", `cd $N; echo text >input; printf '#SBATCH -N 2\nhostname; srun $1/probe where\n' | sed "s|.1/|$S/exe/|" >s.sh
			printf 'program = "probe"\nargs = "read"\nranks = 1\nstdin = "input"\n' >one.job; spoold submit -w s.sh one.job`)
		s.contains(s.read("out/ada/s.sh.res"), "node1\n", "of 2 on node1", "of 2 on node2")
		s.equal(s.read("out/ada/one.res"), "0 read text\n")

		// Calls that run at once are spread out, and a real launcher keeps to the slots too.
		s.sh("ada", `cd $N; echo "$1" >farm.sh; spoold submit -w farm.sh`, `#SBATCH -N 2
			for i in 1 2; do srun -n 1 sh -c "hostname; touch farm.$i; until [ -e farm.1 -a -e farm.2 ]; do sleep 0.02; done" & done; wait
			/usr/bin/mpiexec -n 2 hostname`)
		s.equal(s.sh("ada", "sort out/ada/farm.sh.res | xargs"), "node1 node1 node2 node2")
	})
}

func TestHostDownAtLaunch(t *testing.T) {
	onCluster(t, func(s *spool) {
		s.lab.Hosts[2].Cut()
		s.start()
		s.drop("ada", "sized.job", "program = 'probe'\nargs = 'where'\nranks = 3")
		s.drop("ada", "all.job", "probe where 100")
		s.contains(s.ends("ada/all", "done"), "ranks: 2\n")
		s.contains(s.sh("ada", "spoold status"), "needs hosts that are down or drained: node2")
		s.lab.Hosts[2].Restore()
		s.contains(s.ends("ada/sized", "done"), "ranks: 3\n")

		// A host that has just gone, unnoticed, costs the job nothing.
		s.lab.Hosts[1].Cut()
		s.drop("bob", "unlucky.job", "probe where 100")
		s.contains(s.ends("bob/unlucky", "done"), "hosts: node0:1,node2:1\n")
	})
}

func TestHostCutOffInMidRun(t *testing.T) {
	onCluster(t, func(s *spool) {
		s.start()
		s.drop("ada", "cut.job", fmt.Sprintf("program = 'probe'\nargs = 'hang %s/up'\nranks = 3\nretries = 1", s.notes))
		s.until("ada", "ls $N/up.0 $N/up.1 $N/up.2 && grep 'rank 2' out/ada/cut.out.live && rm $N/up.*")
		s.lab.Hosts[2].Cut()
		s.contains(s.ends("ada/cut.old/1-1", "interrupted"), "host node2 was lost")
		s.contains(s.read("out/ada/cut.old/1-1.res"), "rank 2 hangs")
		s.awaitHost("node2", "down")
		lab.WaitFor(s, "the ranks to end by themselves", func() bool { return leftOn(s.lab.Hosts[2]) == nil })

		s.lab.Hosts[2].Restore()
		s.until("ada", "ls $N/up.0 $N/up.1 $N/up.2")
		s.lab.Hosts[2].Kill()
		s.contains(s.ends("ada/cut", "interrupted"), "host node2 was lost")
	})
}

func TestTimeoutLeavesNothingOnAnyHost(t *testing.T) {
	onCluster(t, func(s *spool) {
		s.start()
		s.sh("ada", "spoold submit -w -- probe where") // so that logins take none of its time
		s.drop("ada", "hang.job", "probe hang "+s.notes+"/up 8")
		s.until("ada", "ls $N/up.2")
		s.signal(9)
		s.start()
		s.ends("ada/hang", "timeout")
		for _, host := range s.lab.Hosts {
			s.equal(strings.Join(leftOn(host), " "), "")
		}
	})
}

func TestBackfillDelaysNoOne(t *testing.T) {
	onCluster(t, func(s *spool) {
		s.start()
		s.sh("ada", `spoold submit --name first -n 1 -t 1h -- sh -c "until [ -e $N/go ]; do sleep 0.02; done"
			spoold submit --name wide -n 3 -t 1h -- probe where
			spoold submit --name long -n 2 -t 2h -- probe where`)
		s.until("ada", "spoold status | grep 'wide.*needs 3 slots, 2 free'")
		promised := s.status("ada").Jobs[1].Latest
		s.sh("ada", "spoold submit --wait --name short -n 2 -t 10m -- probe where")
		if listing := s.status("ada"); listing.Waiting != 2 || listing.Jobs[1].Latest.Sub(promised).Abs().Seconds() > 1 {
			s.Fatalf("after the promise of %v: %+v", promised, listing)
		}
		s.sh("ada", "touch $N/go; spoold wait")
		s.equal(s.sh("ada", "spoold history --csv | cut -d, -f2 | xargs"), "name short first wide long")
	})
}

func TestCheckFindsEachFault(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	s.contains(s.sh("root", "spoold check"), "ok  node1", "ok  node2")
	one, two := s.lab.Hosts[1], s.lab.Hosts[2]
	one.Tmpfs(s.dir+"/exe", 1<<20)
	one.Tmpfs(s.dir+"/out", 1<<20)
	one.Run("root", "sh", "-c", `sed 's/^ada:\([^:]*\):1501/ada:\1:1777/' /etc/passwd >/tmp/passwd; cat /tmp/passwd >/etc/passwd
		mount --bind /bin/true $(readlink -f /usr/bin/mpiexec.openmpi)`)
	two.Run("root", "sed", "-i", "/^spoold-job:/d", "/etc/passwd")
	s.sh("root", "echo nosuch >>hosts")
	found, err := s.shell("root", "spoold check").CombinedOutput()
	if err == nil {
		t.Fatalf("it passed:\n%s", found)
	}
	s.contains(string(found), "exe is not shared", "work is not shared", "ada has uid 1777 there and 1501 here",
		"another MPI or version there", "ssh-copy-id node2", "does it run sshd?", "faults found: 6")

	s.start()
	s.awaitHost("node2", "down.*Permission denied")
	s.awaitHost("node1", "down")
}
