package service

import (
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"

	"spoolkit/internal/text"
)

// StartLog sends slog's default logger to standard error. Under systemd each
// line carries its priority for the journal, which adds the time itself.
func StartLog() {
	if toJournal, _ := journal.StderrIsJournalStream(); !toJournal {
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
		return
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(journalWriter{}, &slog.HandlerOptions{
		ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
			if len(groups) == 0 && attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	})))
}

// journalWriter turns the "level=" that opens a line into a syslog priority.
type journalWriter struct{}

func (journalWriter) Write(line []byte) (int, error) {
	level, rest, _ := strings.Cut(string(line), " ")
	priority := map[string]string{"level=ERROR": "<3>", "level=WARN": "<4>"}[level]
	_, err := os.Stderr.WriteString(priority + rest)
	return len(line), err
}

// Ready tells systemd that start-up, or a reload, is over.
func Ready() { notify(daemon.SdNotifyReady) }

// Stopping tells systemd that the daemon is on its way out.
func Stopping() { notify(daemon.SdNotifyStopping) }

// SetStatus sets the line that systemctl status shows.
func SetStatus(line string) { notify("STATUS=" + text.Printable(line)) }

// Watchdog returns a channel that ticks when Alive is due. Without a
// watchdog it never ticks. Read it in the loop whose progress it vouches for.
func Watchdog() <-chan time.Time {
	limit, _ := daemon.SdWatchdogEnabled(false) // 0 on error
	return time.Tick(limit / 3)
}

// Alive resets systemd's watchdog.
func Alive() { notify(daemon.SdNotifyWatchdog) }

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}
