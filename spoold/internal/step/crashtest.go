//go:build crashtest

package step

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// Reached freezes the process if the folder $SPOOLD_STEPS holds a file of that
// name. It first renames the file to NAME.PID, so each file freezes one process.
func Reached(name string) {
	trap := filepath.Join(os.Getenv("SPOOLD_STEPS"), name)
	if os.Rename(trap, trap+"."+strconv.Itoa(os.Getpid())) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // cannot fail on oneself
		select {}
	}
}
