// Package codec is the binary form of timeserverd's messages and records. A
// type lists its fields once, in a Code method that both writes and reads.
package codec

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is returned for bytes that Append did not write.
var ErrMalformed = errors.New("malformed record")

// Coder is a pointer to a type that has a binary form.
type Coder interface{ Code(*Codec) }

// Codec is either writing to a buffer or reading from one.
type Codec struct {
	buf             []byte
	reading, failed bool
}

// Append appends the binary form of v to buf.
func Append(buf []byte, v Coder) []byte {
	c := Codec{buf: buf}
	v.Code(&c)
	return c.buf
}

// Decode reads all of data into v, whose byte slices then share data's memory.
func Decode(data []byte, v Coder) error {
	c := Codec{buf: data, reading: true}
	v.Code(&c)
	if c.failed || len(c.buf) > 0 {
		return ErrMalformed
	}
	return nil
}

// Int codes whole numbers.
func Int[T ~uint8 | ~int | ~int64 | ~uint64](c *Codec, fields ...*T) {
	for _, field := range fields {
		if !c.reading {
			c.buf = binary.AppendUvarint(c.buf, uint64(*field))
		} else if value, size := binary.Uvarint(c.buf); size > 0 {
			*field, c.buf = T(value), c.buf[size:]
		} else {
			c.buf, c.failed = nil, true
		}
	}
}

// Bool codes flags.
func Bool(c *Codec, fields ...*bool) {
	for _, field := range fields {
		var bit uint8
		if *field {
			bit = 1
		}
		if Int(c, &bit); c.reading {
			*field = bit != 0
		}
	}
}

// Bytes codes strings or byte slices.
func Bytes[T ~string | ~[]byte](c *Codec, fields ...*T) {
	for _, field := range fields {
		if size := c.length(len(*field)); !c.reading {
			c.buf = append(c.buf, *field...)
		} else if size > 0 {
			*field, c.buf = T(c.buf[:size:size]), c.buf[size:]
		}
	}
}

// Strings codes a list of strings or byte slices.
func Strings[T ~string | ~[]byte](c *Codec, list *[]T) {
	each(c, list, func(item *T) { Bytes(c, item) })
}

// List codes a list of records.
func List[T any, P interface {
	*T
	Coder
}](c *Codec, list *[]T) {
	each(c, list, func(item *T) { P(item).Code(c) })
}

func each[T any](c *Codec, list *[]T, code func(*T)) {
	if count := c.length(len(*list)); c.reading && count > 0 {
		*list = make([]T, count)
	}
	for i := range *list {
		code(&(*list)[i])
	}
}

// length codes a count of things that take a byte or more each, so that a
// false count cannot ask for memory out of proportion to the input.
func (c *Codec) length(count int) int {
	if Int(c, &count); c.reading && (count < 0 || count > len(c.buf)) {
		c.buf, c.failed = nil, true
		return 0
	}
	return count
}
