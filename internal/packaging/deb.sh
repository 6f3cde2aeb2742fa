#!/bin/sh
# The work behind make deb. The Makefile sets VERSION, ARCH, DIST and
# MAINTAINER, and what install.sh needs.
set -eu
umask 022
export SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}"

here=internal/packaging
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
doc=$root/usr/share/doc/spoolkit

PREFIX=/usr DESTDIR=$root sh $here/install.sh install
gzip -9n "$root"/usr/share/man/man*/*
install -D -m 644 $here/debian/lintian-overrides "$root/usr/share/lintian/overrides/spoolkit"

rm -f "$doc/CHANGELOG.md"
[ ! -f CHANGELOG.md ] || gzip -9n <CHANGELOG.md >"$doc/NEWS.gz"
printf 'spoolkit (%s) unstable; urgency=medium\n\n  * See NEWS.gz.\n\n -- %s  %s\n' \
	"$VERSION" "$MAINTAINER" "$(date -R -u -d "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$doc/changelog.gz"

# The libraries that are linked in ask for their notices to travel with them.
{
	echo "spoolkit is copyright its authors. Its programs include the following works."
	{
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' $(printf './%s ' $DAEMONS) | sort -u
	} | while read -r name dir; do
		for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE*; do
			[ -f "$file" ] || continue
			printf '\n== %s\n\n' "$name"
			sed -e '/^ *Apache License$/i See /usr/share/common-licenses/Apache-2.0.' -e '//,/END OF TERMS AND CONDITIONS/d' "$file"
		done
	done
} >"$doc/copyright"

units=$(cd systemd && echo *.socket *.service)
mkdir "$root/DEBIAN"
for script in postinst prerm postrm; do
	sed "s/@UNITS@/$units/" $here/debian/$script >"$root/DEBIAN/$script"
	chmod 755 "$root/DEBIAN/$script"
done
(cd "$root" && find etc -type f | sort | sed 's,^,/,') >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
{
	printf 'Package: spoolkit\nVersion: %s\nArchitecture: %s\nMaintainer: %s\nInstalled-Size: %s\n' \
		"$VERSION" "$ARCH" "$MAINTAINER" "$(du -sk "$root" | cut -f1)"
	cat $here/debian/control
} >"$root/DEBIAN/control"

mkdir -p "$DIST"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$DIST/spoolkit_${VERSION}_$ARCH.deb"
