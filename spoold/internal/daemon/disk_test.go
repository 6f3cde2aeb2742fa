package daemon_test

import (
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

const fill = `cat /dev/zero >$1/.filler 2>/dev/null || true`

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for _, full := range []string{"state", "work", "out", "."} {
		t.Run(full, func(t *testing.T) {
			t.Parallel()
			s := newSpool(t, "root", lab.Options{})
			s.sh("root", "mkdir -p $1", full)
			s.head.Tmpfs(s.dir+"/"+full, 8<<20)
			s.furnish()
			s.sh("root", `chmod 755 $1; echo 'work = "work"' >>spoold.toml`, full)
			s.start()
			gate := "echo >>" + s.notes + "/runs; until [ -e " + s.notes + "/go ]; do sleep 0.02; done; "
			s.drop("root", "large.job", job(gate+"seq 200000; touch "+s.notes+"/large"))
			s.drop("root", "small.job", job(gate+"echo small; touch "+s.notes+"/small"))
			s.drop("root", "waiting.job", job("echo waiting"))
			s.until("root", `spoold status | grep '2 running, 1 waiting' && [ $(wc -l <$N/runs) = 2 ]`)
			s.sh("root", `printf '%s\n' "$2" >in/.late; `+fill+`; mv in/.late in/late.job; touch $N/go`, full, job("echo late"))
			s.until("root", `spoold status | grep 'starts are paused: .*no space left' && [ -e $N/small ]`)
			s.refuses("root", "spoold submit -n 1 -- sh -c :", "no space left")
			s.equal(s.read("out/waiting.log")+s.read("out/late.log"), "")

			s.sh("root", "rm $1/.filler", full)
			for _, name := range []string{"small", "waiting", "late"} {
				s.ends(name, "done")
				s.equal(s.read("out/"+name+".res"), name+"\n")
			}
			s.ends("large", "done")
			s.sh("root", "seq 200000 | cmp - out/large.res")
			s.equal(s.read(s.notes+"/runs"), "\n\n")
		})
	}
}

// A program may not notice that its own writes failed.
func TestNoFalseDoneOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "root", lab.Options{})
	s.sh("root", `mkdir work; echo 'work = "work"' >>spoold.toml`)
	s.head.Tmpfs(s.dir+"/work", 4<<20)
	s.start()
	s.drop("root", "careless.job", job("cat /dev/zero >OUT 2>/dev/null; true"))
	s.contains(s.ends("careless", "failed"), "filled up")
	s.drop("root", "complaining.job", job("cat /dev/zero >OUT; true"))
	s.contains(s.ends("complaining", "failed"), "no space left")
	s.drop("root", "next.job", job("true"))
	s.ends("next", "done")
}

func TestAJobThatFillsTheDiskCanBeClearedAway(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "root", lab.Options{})
	s.head.Tmpfs(s.dir, 8<<20)
	s.furnish()
	s.start()
	for file, content := range map[string]string{"res": job("yes", "timeout = 1"), "d/stderr": job("yes >&2", "timeout = 1"), "d/big": job("cat /dev/zero >big; echo so")} {
		s.drop("root", "full.job", content)
		s.until("root", "[ ! -e in/full.job ] && rm out/full."+file)
		s.contains(s.ends("full", "timeout", "failed"), "no space left")
		s.drop("root", "next.job", job("true"))
		s.sh("root", "spoold wait next")
	}
}

func TestWorkOnAnotherFileSystem(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "ada", lab.Options{})
	s.sh("ada", `mkdir -p out; echo 'work = "work"' >>spoold.toml`)
	s.head.Tmpfs(s.dir+"/out", 4<<20)
	s.sh("root", "chown ada out; chmod 700 out")
	s.start()
	s.drop("ada", "odd.job", job("truncate -s 1T holes; echo end >>holes; mkdir d; echo kept >d/f; chmod 0 d/f d"))
	s.ends("odd", "done")
	s.equal(s.sh("ada", "tail -c 4 out/odd.d/holes; cat out/odd.d/d/f"), "end\nkept")

	// A result that does not fit waits, holds up no other, and is not lost by a cancellation.
	s.drop("ada", "big.job", job("head -c 8M /dev/zero >OUT; touch "+s.notes+"/written"))
	s.until("ada", "[ -e $N/written ] && spoold submit -w -n 1 -- sh -c :")
	s.sh("ada", "spoold cancel big")
	s.contains(s.ends("big", "failed", "cancelled"), "could not be collected")
	s.equal(s.sh("ada", "cat work/*.res | wc -c"), "8388608")
}

func TestINMountedOver(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "root", lab.Options{})
	s.start()
	s.sh("root", "mount -t tmpfs -o mode=700 none in")
	s.drop("root", "over.job", job("true"))
	s.ends("over", "done")
	s.until("root", "umount in")
	s.drop("root", "under.job", job("true"))
	s.ends("under", "done")
}

func TestFileThatCannotBeRemoved(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "ada", lab.Options{})
	s.drop("ada", "stuck.job", job("echo >>"+s.notes+"/runs"))
	s.sh("ada", "chmod 500 in")
	s.start()
	s.sh("ada", "spoold wait stuck; spoold wait")
	s.until("ada", "grep -q 'cannot be moved' out/queue.txt && [ -s state/history/v1-* ]")
	if said := strings.Count(s.daemon.Log(), "permission denied"); said != 1 {
		t.Fatalf("%d messages:\n%s", said, s.daemon.Log())
	}
	s.signal(9)
	s.start()
	s.sh("ada", "chmod 700 in")
	s.until("ada", "[ ! -e in/stuck.job ]")
	s.sh("ada", "spoold wait")
	s.equal(s.read(s.notes+"/runs"), "\n")
}
