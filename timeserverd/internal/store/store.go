// Package store keeps a replica's promises, votes and checkpoint in bbolt.
//
// Bucket "node" holds the keys "identity", "vows" and "checkpoint". Bucket
// "log" holds one record for each instance after the checkpoint, under its
// big-endian id. A later vote in an instance overwrites the earlier one.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"spoolkit/internal/durable"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

const version = 1

// ErrDamaged marks a store that cannot be trusted.
var ErrDamaged = errors.New("damaged")

var nodeBucket, logBucket = []byte("node"), []byte("log")

// Store is an open store, for one goroutine at a time.
type Store struct {
	db *bolt.DB
	// Disk is made with the store, and tells it from any other.
	Disk uint64
}

type identity struct {
	version int
	name    string
	disk    uint64
}

func (id *identity) Code(c *codec.Codec) {
	codec.Int(c, &id.version)
	codec.Bytes(c, &id.name)
	codec.Int(c, &id.disk)
}

// Open opens or makes the store of the named node in dir, and returns what it holds.
func Open(dir, name string) (s *Store, held paxos.Write, err error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, held, err
	}
	path := filepath.Join(dir, "paxos.db")
	s = &Store{}
	// bbolt panics on a damaged page, and faults on a truncated file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, fault)
		} else if err != nil && s.db != nil {
			s.db.Close()
		}
		if err != nil {
			s, err = nil, fmt.Errorf("%s: %w", path, err)
		}
	}()
	s.db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: 5 * time.Second, FreelistType: bolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) {
		return s, held, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return s, held, err
	}
	err = s.db.Update(func(tx *bolt.Tx) error {
		if tx.Bucket(nodeBucket) == nil {
			if err := create(tx, name); err != nil {
				return err
			}
		}
		return s.read(tx, name, &held)
	})
	return s, held, errors.Join(err, durable.SyncDir(dir))
}

func create(tx *bolt.Tx, name string) error {
	node, err := tx.CreateBucket(nodeBucket)
	if err != nil {
		return err
	}
	_, err = tx.CreateBucket(logBucket)
	return errors.Join(err, put(node, "identity", &identity{version, name, rand.Uint64() | 1}), put(node, "vows", &paxos.Vows{}))
}

func (s *Store) read(tx *bolt.Tx, name string, held *paxos.Write) error {
	node := tx.Bucket(nodeBucket)
	var id identity
	switch err := get(node, "identity", &id); {
	case id.version != version && id.version != 0:
		return fmt.Errorf("it has format %d, and this program reads format %d", id.version, version)
	case err != nil:
		return err
	case id.name != name:
		return fmt.Errorf("it belongs to node %s, not %s; set node to that name, or use another state folder", id.name, name)
	}
	s.Disk = id.disk
	if node.Get([]byte("checkpoint")) != nil {
		held.Checkpoint = new(paxos.Checkpoint)
		if err := get(node, "checkpoint", held.Checkpoint); err != nil {
			return err
		}
		held.First = held.Checkpoint.Instance + 1
	}
	return errors.Join(get(node, "vows", &held.Vows), tx.Bucket(logBucket).ForEach(func(key, value []byte) error {
		var record paxos.Record
		instance := held.First + uint64(len(held.Records))
		if !slices.Equal(key, instanceKey(instance)) || codec.Decode(slices.Clone(value), &record) != nil {
			return fmt.Errorf("%w: instance %d is missing", ErrDamaged, instance)
		}
		held.Records = append(held.Records, record)
		return nil
	}))
}

// Write makes a change in one transaction, and returns once it is synced.
func (s *Store) Write(w paxos.Write) error {
	return s.db.Update(func(tx *bolt.Tx) (err error) {
		node, log := tx.Bucket(nodeBucket), tx.Bucket(logBucket)
		if w.Checkpoint != nil {
			if err := errors.Join(put(node, "checkpoint", w.Checkpoint), tx.DeleteBucket(logBucket)); err != nil {
				return err
			}
			if log, err = tx.CreateBucket(logBucket); err != nil {
				return err
			}
		}
		log.FillPercent = 1 // ids only grow
		for i := range w.Records {
			value := codec.Append(make([]byte, 0, len(w.Records[i].Value)+40), &w.Records[i])
			if err := log.Put(instanceKey(w.First+uint64(i)), value); err != nil {
				return err
			}
		}
		return put(node, "vows", &w.Vows)
	})
}

// Close closes the store.
func (s *Store) Close() error { return s.db.Close() }

func instanceKey(instance uint64) []byte { return binary.BigEndian.AppendUint64(nil, instance) }

// put stores a value with a checksum, since it is outside the log's chain.
func put(bucket *bolt.Bucket, key string, v codec.Coder) error {
	data := codec.Append(nil, v)
	return bucket.Put([]byte(key), binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func get(bucket *bolt.Bucket, key string, v codec.Coder) error {
	data := bucket.Get([]byte(key))
	end := len(data) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) || codec.Decode(slices.Clone(data[:end]), v) != nil {
		return fmt.Errorf("%w: its %s cannot be read", ErrDamaged, key)
	}
	return nil
}
