// Package packaging holds the scripts behind make install, make uninstall and
// make deb, and tests of what they install: the package under a real systemd,
// and the manual against the programs.
package packaging
