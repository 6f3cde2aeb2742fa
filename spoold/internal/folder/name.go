package folder

import "net/url"

// Name is a file's name. It keeps in JSON the bytes that are not UTF-8.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(n))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(escaped []byte) error {
	name, err := url.PathUnescape(string(escaped))
	*n = Name(name)
	return err
}
