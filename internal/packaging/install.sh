#!/bin/sh
# install.sh install|uninstall: the work behind those two targets of the
# Makefile, which sets PREFIX, DESTDIR, DAEMONS and BIN. COMPLETER, if set,
# holds binaries that run on this machine when those in BIN do not.
set -eu
umask 022

share=$PREFIX/share
examples=$share/doc/spoolkit/examples
config=/etc/spoolkit # where the daemons look, whatever the prefix

# each ACTION calls ACTION MODE TARGET COMMAND... for every file but the
# configuration. COMMAND prints the file.
each() {
	for name in $DAEMONS; do
		"$1" 755 "$PREFIX/bin/$name" cat "$BIN/$name"
		"$1" 644 "$share/bash-completion/completions/$name" "${COMPLETER:-$BIN}/$name" completion bash
		"$1" 644 "$share/zsh/$zsh/_$name" "${COMPLETER:-$BIN}/$name" completion zsh
		"$1" 644 "$share/fish/vendor_completions.d/$name.fish" "${COMPLETER:-$BIN}/$name" completion fish
	done
	for file in systemd/*.service systemd/*.socket; do
		"$1" 644 "$PREFIX/lib/systemd/system/${file##*/}" relocate "$file"
	done
	"$1" 644 "$PREFIX/lib/sysusers.d/spoolkit.conf" cat systemd/spoolkit.sysusers
	"$1" 644 "$PREFIX/lib/tmpfiles.d/spoolkit.conf" relocate systemd/spoolkit.tmpfiles
	for file in man/*.[1-8]; do
		"$1" 644 "$share/man/man${file##*.}/${file##*/}" cat "$file"
	done
	for file in sql/*.sql; do
		"$1" 644 "$share/spoolkit/${file##*/}" cat "$file"
	done
	"$1" 755 "$share/spoolkit/exe/hello" cat etc/examples/hello
	for file in etc/* etc/examples/*; do
		[ -d "$file" ] || "$1" "$([ -x "$file" ] && echo 755 || echo 644)" "$examples/${file##*/}" cat "$file"
	done
	for file in *.md docs/*; do
		[ ! -f "$file" ] || "$1" 644 "$share/doc/spoolkit/$file" cat "$file"
	done
}
[ "$PREFIX" = /usr ] && zsh=vendor-completions || zsh=site-functions

relocate() { sed -E "s,/usr/(bin/(spoold|castd|timeserverd)|share/spoolkit),$PREFIX/\\1,g" "$1"; }

# put replaces a file by renaming, so a program that is running runs on.
put() {
	mode=$1 target=$DESTDIR$2
	shift 2
	mkdir -p "${target%/*}"
	"$@" >"$target.new"
	chmod "$mode" "$target.new"
	mv -f "$target.new" "$target"
}

remove() { rm -f "$DESTDIR$2"; }

# live says whether this is the running system, and ours to change.
live() { [ -z "$DESTDIR" ] && [ "$(id -u)" = 0 ]; }
booted() { live && [ -d /run/systemd/system ]; }

case $1 in
install)
	each put
	for name in $DAEMONS; do
		if [ -e "$DESTDIR$config/$name.toml" ] || [ -L "$DESTDIR$config/$name.toml" ]; then
			echo "Keeping $DESTDIR$config/$name.toml"
		elif [ -n "$DESTDIR" ] || live; then
			put "$([ "$name" = spoold ] && echo 600 || echo 644)" "$config/$name.toml" cat "etc/$name.toml" # spoold's may hold a password
		else
			echo "Only root can write $config/$name.toml; its sample is in $examples"
		fi
	done
	if booted; then
		systemd-sysusers "$PREFIX/lib/sysusers.d/spoolkit.conf"
		systemd-tmpfiles --create "$PREFIX/lib/tmpfiles.d/spoolkit.conf"
		systemctl daemon-reload
	fi
	;;
uninstall)
	if booted; then
		for unit in systemd/*.socket systemd/*.service; do
			[ ! -e "$PREFIX/lib/systemd/system/${unit##*/}" ] || systemctl --quiet disable --now "${unit##*/}"
		done
	fi
	each remove
	for name in $DAEMONS; do
		if [ -n "$DESTDIR" ] || live && cmp -s "etc/$name.toml" "$DESTDIR$config/$name.toml"; then
			remove - "$config/$name.toml"
		fi
	done
	find "$DESTDIR$share/spoolkit" "$DESTDIR$share/doc/spoolkit" "$DESTDIR$config" -type d -empty -delete 2>/dev/null || true
	if booted; then systemctl daemon-reload; fi
	echo "Results, state, keys and any configuration that you changed remain."
	;;
esac
