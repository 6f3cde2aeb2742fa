package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/accounts"
	"spoolkit/spoold/internal/settings"
)

// accountCommands returns db, user and program. They speak to the database
// itself, so the daemon need not be running. See spoold-mysql(7).
func accountCommands(source *settings.Source) []*cobra.Command {
	r := registrar{source}
	return []*cobra.Command{
		commandGroup("db", "Set up the database", r.initCommand()),
		commandGroup("user", "Manage the database's logins",
			r.passwordCommand("add", "Add a login, or a whole class", "added", (*accounts.DB).AddUsers),
			r.passwordCommand("passwd", "Change the password of a login, or of a whole class", "changed", (*accounts.DB).SetPasswords),
			r.removeCommand("LOGIN", "Remove logins, and keep their history", (*accounts.DB).RemoveUsers),
			r.listCommand("List the logins", (*accounts.DB).Logins)),
		commandGroup("program", "Manage the programs that logins may run",
			r.allowCommand(),
			r.removeCommand("PROGRAM", "Stop allowing programs, and keep their history", (*accounts.DB).RemovePrograms),
			r.listCommand("List the allowed programs", (*accounts.DB).Programs)),
	}
}

func commandGroup(name, short string, members ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return service.WithStatus(service.Usage, fmt.Errorf("%s needs a subcommand; try %s --help", name, cmd.CommandPath()))
		},
	}
	group.AddCommand(members...)
	return group
}

// registrar makes the commands that work on a spool's database.
type registrar struct{ source *settings.Source }

// with calls f on the database, and gives any error its exit status.
func (r registrar) with(f func(*accounts.DB, *settings.Settings) error) error {
	c, err := r.source.Load()
	if errors.Is(err, os.ErrPermission) {
		return service.WithStatus(service.Denied, fmt.Errorf("%w; only the spool's administrator may use its database", err))
	} else if err != nil {
		return service.WithStatus(service.BadConfig, err)
	} else if c.Database == nil {
		return service.WithStatus(service.BadConfig, fmt.Errorf("%s names no database; add one as spoold-mysql(7) shows", r.source.Path()))
	}
	db, err := accounts.Open(*c.Database)
	if err != nil {
		return service.WithStatus(service.BadConfig, fmt.Errorf("%s: %w", r.source.Path(), err))
	}
	defer db.Close()
	err = f(db, c)
	if _, refused := errors.AsType[accounts.Refusal](err); refused {
		return service.WithStatus(service.BadInput, err)
	}
	return service.WithStatus(service.Unavailable, err)
}

func (r registrar) initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Make the tables, bring them up to date, or adopt the original scheduler's", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return r.with(func(db *accounts.DB, c *settings.Settings) error {
				if err := db.Init(cmd.Context()); err != nil {
					return err
				}
				hashed, err := db.HashClearText(cmd.Context())
				if err == nil {
					cmd.PrintErrf("spoold: database %s is ready; passwords found in clear and hashed: %d\n", text.Printable(c.Database.Name), hashed)
				}
				return err
			})
		},
	}
}

func (r registrar) passwordCommand(name, short, done string, set func(*accounts.DB, context.Context, []accounts.User) error) *cobra.Command {
	var class string
	cmd := &cobra.Command{
		Use: name + " LOGIN | --csv FILE", Short: short,
		Long: short + ".\nThe password is asked for on a terminal, and otherwise read from standard input.",
		Args: func(_ *cobra.Command, args []string) error {
			if class == "" && len(args) != 1 || class != "" && len(args) != 0 {
				return errors.New("give one login and no password, or --csv FILE")
			} else if class == "" && strings.EqualFold(filepath.Ext(args[0]), ".csv") {
				return errors.New("to read logins from a file, put --csv before its name")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return r.with(func(db *accounts.DB, _ *settings.Settings) error {
				if err := db.Ping(cmd.Context()); err != nil { // before anyone types in vain
					return err
				}
				users, err := givenUsers(class, args)
				if err == nil {
					err = set(db, cmd.Context(), users)
				}
				if err == nil && class != "" {
					cmd.PrintErrf("spoold: logins %s: %d\n", done, len(users))
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&class, "csv", "", "read logins and passwords from a table in `FILE`")
	return cmd
}

// givenUsers returns the users in the file class, or else the one that args name.
func givenUsers(class string, args []string) ([]accounts.User, error) {
	if class == "" {
		password, err := askPassword(args[0])
		return []accounts.User{{Login: args[0], Password: password}}, service.WithStatus(service.BadInput, err)
	}
	table, err := text.ReadFile(class)
	if err != nil {
		return nil, service.WithStatus(service.NoInput, err)
	}
	users, err := accounts.ParseClass(table)
	if err != nil {
		return nil, service.WithStatus(service.BadInput, fmt.Errorf("%s: %w", class, err))
	}
	return users, nil
}

func askPassword(login string) (string, error) {
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		input, err := io.ReadAll(io.LimitReader(os.Stdin, text.MaxFile))
		password, rest, _ := strings.Cut(strings.Trim(text.Decode(input), "\n"), "\n")
		if rest != "" {
			err = errors.New("standard input has several lines; give the password alone, or a table through --csv /dev/stdin")
		}
		return password, err
	}
	var typed [2]string
	for i, prompt := range []string{"Password for " + text.Printable(login) + ": ", "Again: "} {
		fmt.Fprint(os.Stderr, prompt)
		line, err := term.ReadPassword(stdin)
		fmt.Fprintln(os.Stderr)
		if err != nil {
			return "", fmt.Errorf("reading the password: %w", err)
		}
		typed[i] = string(line)
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, so nothing is changed")
	}
	return typed[0], nil
}

func (r registrar) allowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "add PROGRAM...", Short: "Allow programs, each by its name in EXE", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, programs []string) error {
			return r.with(func(db *accounts.DB, c *settings.Settings) error {
				if err := db.AddPrograms(cmd.Context(), programs); err != nil {
					return err
				}
				for _, program := range programs {
					if _, err := os.Stat(filepath.Join(c.Exe, program)); errors.Is(err, os.ErrNotExist) {
						cmd.PrintErrln(text.Printable(fmt.Sprintf("spoold: %s is allowed, but is not in %s yet", program, c.Exe)))
					}
				}
				return nil
			})
		},
	}
}

func (r registrar) removeCommand(word, short string, remove func(*accounts.DB, context.Context, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: "remove " + word + "...", Short: short, Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return r.with(func(db *accounts.DB, _ *settings.Settings) error { return remove(db, cmd.Context(), names) })
		},
	}
}

func (r registrar) listCommand(short string, list func(*accounts.DB, context.Context) ([]string, error)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return r.with(func(db *accounts.DB, _ *settings.Settings) error {
				names, err := list(db, cmd.Context())
				if err != nil {
					return err
				} else if asJSON {
					return service.WithStatus(service.IOError, json.NewEncoder(cmd.OutOrStdout()).Encode(names))
				}
				var lines strings.Builder
				for _, name := range names {
					lines.WriteString(text.Printable(name) + "\n")
				}
				_, err = fmt.Fprint(cmd.OutOrStdout(), &lines)
				return service.WithStatus(service.IOError, err)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}
