package accounts

import "testing"

func TestStoredHashes(t *testing.T) {
	// From the argon2 command of the reference implementation.
	const foreign = "$argon2id$v=19$m=256,t=3,p=2$c2FsdHNhbHQ$KFXH19xC8sERDMWiMOMt5khNKus8CFauEy6fmECHmZg"
	if !matches("sesame", foreign) || matches("Sesame", foreign) {
		t.Error("another tool's hash is misread")
	}
	if first, second := hash("x"), hash("x"); first == second {
		t.Error("hashes have no salt")
	}
	for _, cost := range []string{"m=4000000000,t=1,p=1", "m=8,t=0,p=1", "m=8,t=1,p=0", "m=8,t=4000000000,p=1"} {
		if matches("x", "$argon2id$v=19$"+cost+"$c2FsdHNhbHQ$c2FsdHNhbHRzYWx0c2FsdA") {
			t.Error(cost)
		}
	}
}
