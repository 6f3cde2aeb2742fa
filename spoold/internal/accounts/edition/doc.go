// Package edition tests spoold's MySQL edition as its users meet it: the real
// program, started by root, against a real server.
//
// The server is MariaDB. For MySQL, set SPOOLKIT_MYSQLD to the path of its mysqld.
package edition
