package accounts

import (
	"fmt"
	"strings"
	"testing"
)

const twoUsers = "[{ada a,b;c} {bob 007}]"

var classes = map[string]string{
	"login,password\nada,\"a,b;c\"\nbob,007\n":                                    twoUsers,
	"User, Pass\nada,\"a,b;c\"\n\nbob, 007":                                       twoUsers,
	"login\tpassword\nada\ta,b;c\nbob\t007":                                       twoUsers,
	"sep=;\nClass 5B;;\n;;\nName;PASSWORD; User name\nA;\"a,b;c\";ada\nB;007;bob": twoUsers,
	",login,password,\n,ada,\"a,b;c\",\n,login,password,\n,bob,007,\n,,,":         twoUsers,
	"user1,pass1":                           "no row heads",
	"":                                      "no row heads",
	"a,b,s3cret":                            "no row heads",
	"login,password":                        "there are 0 users",
	"pupil,password\nada,s3cret":            "no row heads",
	"login,password\nada,s3cret\nbob":       "line 3: the password is empty",
	"login,password\nada,s3cret\nada,x":     "line 3: this login is also on line 2",
	"login,password\nada,s3cret,x":          "line 2: there are more cells",
	"login,password\ns3cret!,ada":           "line 2: a login is",
	"login,password\nada,s3cret\xe8":        "line 2: a job file could not hold",
	"login,password\nada,x\nbob,\"s3cret\n": "line 3: a quote is out of place",
	"login,password\nzoe\u0308,x":           "[{zoë x}]",
}

func TestParseClass(t *testing.T) {
	for source, want := range classes {
		users, err := ParseClass(source)
		got := fmt.Sprint(users)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q: got %s, want %s", source, got, want)
		}
	}
}

func FuzzParseClass(f *testing.F) {
	for source := range classes {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		users, err := ParseClass(source)
		if err != nil && strings.Contains(err.Error(), "s3cret") || err == nil && len(users) == 0 {
			t.Fatal(users, err)
		}
		for _, u := range users {
			if u.check() != nil {
				t.Fatal(u)
			}
		}
	})
}
