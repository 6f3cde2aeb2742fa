//go:build !crashtest

// Package step names the points between which a crash must do no harm. In a
// build with the crashtest tag, a test can freeze a process at any of them.
package step

// Reached marks a point. It does nothing in an ordinary build.
func Reached(string) {}
