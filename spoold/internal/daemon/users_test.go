package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func sharedSpool(t *testing.T, owner string, settings ...string) *spool {
	t.Parallel()
	s := newSpool(t, owner, lab.Options{})
	s.sh(owner, `chmod 777 in; printf '%s\n' "$@" >>spoold.toml`, settings...)
	s.start()
	return s
}

func TestJobsRunAsTheirOwners(t *testing.T) {
	s := sharedSpool(t, "root")
	report := job(`id -un; id -G; echo $HOME; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | sort -u; ls /proc/self/fd | xargs; mkdir d; touch d/f`)
	for _, user := range []string{"ada", "bob", "root"} {
		s.drop(user, "lab1.job", report)
		s.sh(user, "spoold wait lab1")
		s.drop(user, "lab1.job", report)
		s.sh(user, "spoold wait lab1")
		as, groups := user, fmt.Sprint(lab.Users[user], " ", lab.Students)
		if user == "root" {
			as, groups = "spoold-job", fmt.Sprint(lab.Users["spoold-job"])
		}
		want := strings.Join([]string{as, groups, s.lab.Home(as), "0000000000000000", "0 1 2 3"}, "\n")
		s.equal(s.sh(user, "cat out/$USER/lab1.res"), want)
		s.equal(s.sh(user, "cat out/$USER/lab1.old/*.res"), want)
		s.equal(s.sh(user, "find out/$USER ! -user $USER"), "")
	}

	// What a job names is opened with its owner's rights.
	s.sh("bob", "umask 077; echo private >$N/bobs")
	for name, key := range map[string]string{"stdin": "stdin = '%s/bobs'", "inputs": "inputs = ['%s/bobs']"} {
		s.drop("ada", name+".job", job("cat; cat bobs", fmt.Sprintf(key, s.notes)))
		s.contains(s.ends("ada/"+name, "failed"), "permission denied")
		s.drop("root", name+".job", job("true", fmt.Sprintf(key, s.notes)))
		s.contains(s.ends("root/"+name, "rejected"), "another account")
	}
	s.sh("bob", "mkdir -m 700 $N/closed; mkdir $N/closed/open; cd $N/closed/open; echo private >f; sleep 100 >/dev/null 2>&1 & echo $! >$N/pid")
	s.drop("ada", "proc.job", job("cat", "stdin = '/proc/"+strings.TrimSpace(s.read(s.notes+"/pid"))+"/cwd/f'"))
	s.contains(s.ends("ada/proc", "failed"), "permission denied")
	s.drop("ada", "self.job", job("cat", "stdin = '/proc/self/maps'"))
	s.contains(s.ends("ada/self", "failed"), "by itself")
	s.drop("ada", "link.job", job("ln -s "+s.notes+"/bobs OUT"))
	s.ends("ada/link", "done")
	s.refuses("root", "grep -r private out || echo none >&2 && false", "none")
	s.refuses("spoold-job", "cat state/journal", "Permission denied")
}

func TestUsersAreKeptApart(t *testing.T) {
	s := sharedSpool(t, "root")
	s.drop("ada", "done.job", job("echo mine"))
	s.ends("ada/done", "done")
	id := s.sh("ada", "spoold submit --name long -n 1 -- sh -c 'echo s3cret; sleep 100'")
	s.until("ada", "grep s3cret out/ada/long.out.live")

	s.refuses("bob", "cat out/ada/done.res", "Permission denied")
	s.refuses("bob", "ls out/.work", "Permission denied")
	s.refuses("bob", "cat "+s.sh("root", "echo $S/out/.work/*.res"), "Permission denied")
	for _, command := range []string{"cancel", "hold", "tail", "wait", "retry", "status"} {
		s.refuses("bob", "spoold "+command+" "+id, "not yours")
		s.refuses("bob", "spoold "+command+" long", "you have no job")
	}
	s.refuses("bob", "spoold drain", "only the administrator")
	if seen := s.sh("bob", "spoold status --json; spoold history --json; cat out/queue.txt"); strings.Contains(seen, "s3cret") || strings.Contains(seen, "mine") {
		t.Fatalf("bob sees:\n%s", seen)
	}
	s.sh("bob", ": >in/long.cancel; : >in/$1.cancel", id)
	s.until("root", `[ -z "$(ls in)" ]`)
	s.equal(string(s.status("ada").Jobs[0].State), "running")

	// A link to a file of ada's is not her word, and pushes nothing of hers aside.
	s.sh("ada", `umask 0; printf '%s\n' "$1" >$N/open.job`, job("echo forged"))
	s.sh("bob", "ln $N/open.job in/done.job")
	s.until("root", "grep 'several links' out/ada/done.old/*.log")
	s.equal(s.read("out/ada/done.res"), "mine\n")
	s.sh("ada", `umask 0; printf '%s\n' "$1" >in/open.job`, job("true"))
	s.contains(s.ends("ada/open", "rejected"), "others could have written")
	s.until("ada", "cat in/.rejected/open.job")
	s.refuses("bob", "cat in/.rejected/open.job", "Permission denied")
	s.sh("ada", `umask 002; printf '%s\n' "$1" >in/group.job`, job("true"))
	s.ends("ada/group", "done")
	s.drop("spoold-job", "system.job", job("true"))
	s.contains(s.ends("spoold-job/system", "rejected"), "no person's account")

	// A link that ada plants among her results leads spoold nowhere.
	s.sh("ada", "ln -s $S/exe out/ada/group.old; ln -s $S/hosts out/ada/planted.res")
	s.sh("ada", "spoold submit -w --name group -n 1 -- sh -c :; spoold submit -w --name planted -n 1 -- sh -c 'echo x'")
	s.equal(s.sh("root", "ls exe; cat hosts"), "sh\nlocalhost:2")

	// Nor can she undo the administrator's hold.
	s.sh("ada", "spoold submit --name wide -n 2 -- sh -c :")
	s.sh("root", "spoold hold wide")
	s.refuses("ada", "spoold release wide", "held by the administrator")

	// A name means the administrator's own job first, also one that is history.
	s.sh("root", "spoold submit -w --name own -n 1 -- sh -c :; until grep -rq '\"own\"' state/history; do sleep 0.1; done")
	s.sh("ada", "spoold submit --name own -n 2 -- sh -c :")
	s.until("root", "spoold cancel own 2>&1 | grep 'has ended'")
	s.sh("root", "spoold cancel long")
	s.contains(s.ends("ada/long", "cancelled"), "cancelled by root")
}

func TestScriptsOnASharedSpool(t *testing.T) {
	s := sharedSpool(t, "root")
	const script = "#!/bin/sh\nid -un"
	s.drop("ada", "top.job", script)
	s.contains(s.ends("ada/top", "rejected"), "IN/ada")
	s.sh("ada", "mkdir in/ada in/bob")
	s.drop("ada", "bob/squat.job", script)
	s.drop("ada", "ada/own.job", script)
	s.ends("ada/own", "done")
	s.equal(s.read("out/ada/own.res"), "ada\n")
	s.equal(s.sh("bob", `cd; echo "$1" >s.sh; spoold submit --wait s.sh >/dev/null; cat $S/out/bob/s.sh.res`, script), "bob")
	s.refuses("root", `printf '#!/bin/sh\nid' | spoold submit -`, "another account")
	s.equal(s.read("in/bob/squat.job"), script+"\n")
}

func TestOrdinaryUserSharesASpool(t *testing.T) {
	s := sharedSpool(t, "ada", "settle = 0.1")
	s.drop("bob", "guest.job", job("id -un"))
	s.sh("bob", "spoold wait guest")
	s.equal(s.sh("bob", "cat out/bob/guest.res"), "ada")
	s.refuses("spoold-job", "cat out/bob/guest.res", "Permission denied")
	s.refuses("bob", `printf '#!/bin/sh\nid' | spoold submit -`, "another account")
}

func TestOnlyThoseWhoMayDropMayCall(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "root", lab.Options{})
	s.start()
	s.refuses("ada", "spoold status", "not open to you")
	s.sh("root", "chgrp students in; chmod 770 in")
	s.until("ada", "spoold status")
	s.refuses("spoold-job", "spoold status", "not open to you")
}

func TestFairPolicy(t *testing.T) {
	s := sharedSpool(t, "root", "policy = 'fair'")
	s.sh("root", "spoold drain")
	for _, user := range []string{"ada", "bob"} {
		s.sh(user, `for i in 1 2 3; do spoold submit -n 1 --threads 2 -- sh -c "echo $USER >>$N/order"; done; touch $N/order; chmod a+w $N/order || true`)
	}
	s.sh("root", "chmod -t $N; spoold resume")
	s.sh("ada", "spoold wait")
	s.sh("bob", "spoold wait")
	s.equal(s.read(s.notes+"/order"), strings.Repeat("ada\nbob\n", 3))
}

func TestFloodHoldsUpNoOneElse(t *testing.T) {
	s := sharedSpool(t, "root")
	s.sh("root", "spoold drain")
	large := "#!/bin/sh\ntrue\n#" + strings.Repeat("x", 1_000_000)
	lab.Must(t, os.WriteFile(s.notes+"/large", []byte(large), 0o644))
	s.sh("ada", "mkdir in/ada; for i in $(seq 72); do cp $N/large in/ada/$i.job; done")
	s.until("ada", "spoold status 68 >/dev/null")
	s.refuses("ada", "spoold submit -n 1 -- sh", "wait for some to end")
	s.drop("bob", "small.job", job("true"))
	s.sh("bob", "spoold status small")
	s.until("ada", "[ $(ls in/ada | wc -l) = 4 ] && spoold status | grep ' 69 waiting'")
	s.sh("ada", "spoold cancel 1 2 3 4")
	s.until("ada", `[ -z "$(ls in/ada)" ]`)
}
