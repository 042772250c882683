# shellcheck shell=busybox
# Prints the kids and claims of the service-account tokens on a node, and nothing
# else that is in their files. For busybox. Arguments: kubelet's pods folder and the
# CNI configuration folder, either of which may be empty; the UID of this pod; a
# pattern for the UIDs of the pods to read; and a file for a packed copy of the output.
#
#   pod UID [KID] CLAIMS      a token in a projected volume of that pod
#   host PATH [KID] CLAIMS    a token in a file of the CNI folder
#   elsewhere                 this is not kubelet's pods folder
#   error TEXT                something could not be read
#   end                       the last line
export LC_ALL=C
pods=$1 cni=$2 self=$3 uids=$4 copy=$5

# One word of base64url to a line. A token falls apart at its dots, and no file
# can forge the lines that start with @ or !.
words() { tr -c 'A-Za-z0-9_-' '\n' && echo; }
plain() { printf %s "$1" | tr -c 'A-Za-z0-9._/-' '?'; }

walk() {
	local file
	if ! ls "$1" >/dev/null; then
		echo "!cannot list $(plain "CNI${1#"$cni"}")"
		return
	fi
	for file in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		if [ -f "$file" ]; then
			echo "@host $(plain "${file#"$cni"/}")"
			words <"$file" || printf '\n!cannot read %s\n' "$(plain "CNI${file#"$cni"}")"
		elif [ -L "$file" ]; then
			echo "!cannot follow the link $(plain "CNI${file#"$cni"}")"
		elif [ -d "$file" ]; then
			walk "$file"
		fi
	done
}

read_pods() {
	[ -d "$pods/$self" ] || echo "!!"
	# shellcheck disable=SC2231 # uids is a pattern
	for volume in "$pods"/$uids/volumes/kubernetes.io~projected/*; do
		[ -d "$volume" ] || continue
		uid=${volume#"$pods"/}
		echo "@pod ${uid%%/*}"
		# Pods come and go, so a failure here is no error: the reader knows
		# which tokens to expect. The second try covers a rotation.
		for _ in 1 2; do
			find "$volume/..data/" -type f -exec head -v -c 1048576 {} + && break
		done | words
	done
}

report() {
	output=$(cat)
	printf '%s\n' "$output"
	{ printf '%s\n' "$output" | gzip -9 | base64 >"$copy"; } 2>/dev/null || :
}

{
	[ -z "$pods" ] || read_pods
	[ -z "$cni" ] || walk "$cni"
	echo "!"
} 2>/dev/null | awk '
BEGIN {
	alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	for (i = 0; i < 64; i++) value[substr(alphabet, i + 1, 1)] = i
	for (i = 0; i < 256; i++) char[i] = i >= 32 && i < 127 ? sprintf("%c", i) : "\t"
}
# Whatever is not printable ASCII comes out as a tab.
function decode(word,    n, i, bits, text) {
	n = length(word)
	for (i = 1; i <= n; i += 4) {
		bits = ((value[substr(word, i, 1)] * 64 + value[substr(word, i + 1, 1)]) * 64 \
			+ value[substr(word, i + 2, 1)]) * 64 + value[substr(word, i + 3, 1)]
		text = text char[int(bits / 65536)] char[int(bits / 256) % 256] char[bits % 256]
	}
	return substr(text, 1, int(n * 3 / 4))
}
# The name of a file could hold a signature too.
function short(name) {
	gsub(/[A-Za-z0-9_-]{60,}/, "...", name)
	return name
}
# The kid of a header and a space, or nothing. Most tokens of a node have the same header.
function kid(word,    start, header) {
	if (!(word in kids)) {
		start = index(word, "eyJhbGci")
		header = start && length(word) - start < 1024 ? decode(substr(word, start)) : ""
		kids[word] = match(header, /"kid":"[A-Za-z0-9_-]+"/) && RLENGTH <= 72 ? substr(header, RSTART + 7, RLENGTH - 8) " " : ""
	}
	return kids[word]
}
{ before = last; last = $0 }
/^@/ { place = short(substr($0, 2)); next }
/^!$/ { print "end"; next }
/^!!$/ { print "elsewhere"; next }
/^!/ { print "error", short(substr($0, 2)); next }
# A word is printed only if all of it decodes to the claims of a service account.
/^eyJ/ && length($0) < 65536 {
	claims = decode($0)
	if (!index(claims, "\"system:serviceaccount:")) next
	if (index(claims, "\t") || claims !~ /[}]$/) { print "error cannot decode a token in", place; next }
	gsub(/eyJ[A-Za-z0-9_-]+[.]eyJ[A-Za-z0-9_.-]+/, "", claims)
	print place, kid(before) claims
}' | report
