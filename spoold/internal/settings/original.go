package settings

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"spoolkit/internal/config"
	"spoolkit/spoold/internal/accounts"
)

// setting splits a line of a scheduler.conf. Printed copies of its manual put
// a backslash before # and _.
func setting(line string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(line, "=")
	key = strings.ToUpper(strings.TrimSpace(strings.ReplaceAll(key, `\`, "")))
	return key, strings.TrimSpace(value), ok && !strings.HasPrefix(key, "#")
}

// isOriginal knows a scheduler.conf by a key that only it has, or by a folder
// given without the quotes that TOML needs and with its key in capitals.
func isOriginal(source string) bool {
	for line := range strings.Lines(source) {
		key, value, ok := setting(line)
		if ok && (key == "MPDHOST" || key == "DB" || strings.HasPrefix(line, "IN") && key == "IN" && strings.IndexAny(value, `"'`) != 0) {
			return true
		}
	}
	return false
}

// readOriginal skips a line without "=", as the original did: its own sample
// has a remark without a #. A key that lacks its "=" is not a remark.
func (c *Settings) readOriginal(path, source string) error {
	var database accounts.Settings
	var useDatabase string
	c.In, c.Out, c.Exe, c.Original = "", "", "", true
	keys := map[string]*string{"IN": &c.In, "OUT": &c.Out, "EXE": &c.Exe, "MPDHOST": &c.Hosts, "DB": &useDatabase,
		"HOST": &database.Host, "USER": &database.User, "PASSWD": &database.Password, "DB_NAME": &database.Name}
	number := 0
	for line := range strings.Lines(source) {
		number++
		key, value, ok := setting(line)
		fault := &config.Error{File: path, Line: number}
		if words := strings.Fields(line); !ok && len(words) > 0 && keys[strings.TrimRight(words[0], ":")] != nil {
			fault.Message = "no = after the key; write KEY=value"
		} else if !ok {
			continue
		} else if keys[key] == nil {
			fault.Message = "unknown key; a scheduler.conf takes IN, OUT, EXE, MPDHOST, DB, HOST, USER, PASSWD and DB_NAME"
		} else if key != "PASSWD" && (strings.Contains(strings.ReplaceAll(value, "\t", " "), " #") || strings.IndexAny(value, `"'`) == 0) {
			fault.Message = "a value takes no quotes, and a remark needs a line of its own"
		} else if key == "DB" && !slices.Contains([]string{"SI", "SÌ", "YES", "NO", ""}, strings.ToUpper(value)) {
			fault.Message = "DB must be SI or NO"
		} else if *keys[key] != "" && *keys[key] != value {
			fault.Message = key + " is given twice; keep one"
		} else {
			*keys[key] = value
			continue
		}
		return fault
	}
	for _, key := range []string{"IN", "OUT", "EXE"} {
		if *keys[key] == "" {
			return fmt.Errorf("%s: %s is missing; add a line %[2]s=/its/folder", path, key)
		}
	}
	if !strings.EqualFold(cmp.Or(useDatabase, "NO"), "NO") {
		c.Database = &database
	}
	c.Work = filepath.Join(c.Exe, ".work")
	return nil
}
