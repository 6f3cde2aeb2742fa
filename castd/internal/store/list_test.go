package store

import (
	"bytes"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

var (
	top   = Entry{Parent: ^0, Name: ".", Mode: unix.S_IFDIR | 0o755}
	link  = Entry{Name: "link", Mode: unix.S_IFLNK | 0o777, Link: "/etc"}
	holey = Entry{Name: "file", Mode: unix.S_IFREG | 0o644, Size: 100, Holes: []Span{{0, 10}, {50, 100}}}
)

func encode(entries ...Entry) []byte { return (&List{Entries: entries}).Encode() }

func TestDecodeRefusesWhatCouldLeadOut(t *testing.T) {
	named := func(parent int, name string) Entry { return Entry{Parent: parent, Name: name, Mode: unix.S_IFREG} }
	for name, list := range map[string][]byte{
		"dot-dot":             encode(top, Entry{Name: "..", Mode: unix.S_IFDIR}),
		"a slash":             encode(top, named(0, "../x")),
		"an absolute path":    encode(named(^0, "/etc/passwd")),
		"no name":             encode(top, named(0, "")),
		"through a link":      encode(top, link, named(1, "passwd")),
		"its own parent":      encode(top, Entry{Parent: 1, Name: "a", Mode: unix.S_IFDIR}),
		"an unknown folder":   encode(named(^1, "a")),
		"a device":            encode(top, Entry{Name: "a", Mode: unix.S_IFBLK}),
		"a stage":             encode(top, Entry{Name: stagePrefix + "0123456789ab-0", Mode: unix.S_IFDIR}),
		"a hole past the end": encode(top, Entry{Name: "a", Mode: unix.S_IFREG, Size: 1, Holes: []Span{{0, 2}}}),
		"cut short":           encode(top, holey)[:30],
	} {
		if _, err := Decode(list, 1); err == nil {
			t.Errorf("accepted %s", name)
		}
	}
	if list, err := Decode(encode(top, link, holey), 1); err != nil || list.Size != 40 {
		t.Errorf("a sound list gives %+v, %v", list, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(top, link, holey))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		list, err := Decode(encoded, 2)
		if err != nil {
			return
		}
		for entry := range list.Entries {
			if dir, below := list.locate(entry); dir > 1 || !filepath.IsLocal(below) {
				t.Fatalf("entry %d is %q in folder %d", entry, below, dir)
			}
		}
		if again, err := Decode(list.Encode(), 2); err != nil || !bytes.Equal(again.Encode(), list.Encode()) {
			t.Fatalf("it does not survive a second trip: %v", err)
		}
		if left := min(list.Size, 4096); left > 0 {
			for p := range list.pieces(make([]byte, left), list.Size-left) {
				if left -= int64(len(p.data)); p.offset < 0 || p.offset+int64(len(p.data)) > list.Entries[p.entry].Size {
					t.Fatalf("a piece at %d lies outside its file", p.offset)
				}
			}
			if left != 0 {
				t.Fatalf("%d bytes belong to no file", left)
			}
		}
	})
}
