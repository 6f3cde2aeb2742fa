// Package schema embeds spoold's MySQL schema. The file NNN.sql takes a
// database to version NNN, and can be run again if it was cut short.
package schema

import (
	"embed"
	"fmt"
	"regexp"
	"strings"
)

// Version is the version that this spoold works with.
const Version = 1

//go:embed *.sql
var files embed.FS

var comment = regexp.MustCompile(`(?m) *--.*$`)

// Statements returns the steps to a version from the one before, without comments.
func Statements(version int) []string {
	source, err := files.ReadFile(fmt.Sprintf("%03d.sql", version))
	if err != nil {
		panic(err)
	}
	statements := strings.Split(comment.ReplaceAllString(string(source), ""), ";")
	return statements[:len(statements)-1]
}
