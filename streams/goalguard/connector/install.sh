#!/bin/sh
# Installs the goalguard connector in ${DSH_HOME:-~/.dsh}, as `goalguard connect` does. It holds a secret token.
set -eu
LC_ALL=C
export LC_ALL

@VALUES@

LF='
'
CR=$(printf '\r')
BOM=$(printf '\357\273\277')

refuse() {
  printf 'goalguard: %s %s. Nothing was changed. Use `goalguard connect`, or fix the file.\n' "$patch" "$1" >&2
  exit 1
}

# put PATH MODE TEXT: atomically. With an empty MODE the file keeps its own.
put() {
  if [ -z "$2" ]; then cp -p "$1" "$1.$$"; fi
  (umask 077 && printf '%s' "$3" >"$1.$$")
  if [ -n "$2" ]; then chmod "$2" "$1.$$"; fi
  mv -f "$1.$$" "$1"
}

# Moves `rest` past spaces, comments and a document's opening dashes.
skip() {
  while :; do
    case $rest in
      '#'*"$LF"*) rest=${rest#*"$LF"} ;;
      '#'*) rest= ;;
      ---[[:space:]]*) rest=${rest#---} ;;
      [[:space:]]*) rest=${rest#?} ;;
      *) return ;;
    esac
  done
}

# Sets `text` to the patch file with our row in it, and the rest as it was.
edit() {
  newline=$LF
  case $text in *"$CR$LF"*) newline=$CR$LF ;; esac
  mounts=$(printf '%s\n' "$text" | grep -E "^[^#]*id[\"']?: *[\"']?goalguard([^[:alnum:]_-]|\$)" || true)
  case $mounts in
    *"$BEFORE_URL"*)
      rest=${text#*"$BEFORE_URL"}
      text=${text%"$rest"}$URL\"${rest#*\"}
      return ;;
    ?*) refuse "has a goalguard row that was edited" ;;
  esac
  rest=${text#"$BOM"}
  skip
  head=${text%"$rest"}
  case $rest in
    '')
      case ${text#"$BOM"} in '' | *"$LF") end=$newline ;; *) text=$text$newline end= ;; esac
      text="$text- $ROW$COMMENT$ONLY_ROW$end" ;;
    '['*)
      after=${rest#?} rest=${rest#?}
      skip
      case $rest in ']'*) text="$head[$ROW$after" ;; *) text="$head[$ROW,$after" ;; esac ;;
    -[[:space:]]*)
      indent=${head##*"$LF"}
      indent=${indent#"$BOM"}
      case $rest in
        *"$LF..."* | *"$LF---"* | *[!"$LF"]) text="$head- $ROW$COMMENT$newline$indent$rest" ;;
        *) text="$text$indent- $ROW$COMMENT$newline" ;;
      esac ;;
    *) refuse "is not a list of patch rows" ;;
  esac
}

# Reports hold running totals, so sending them under a new id would charge that usage twice.
check_identity() {
  [ -e "$home/goalguard/token" ] || return 0
  case $(cut -d. -f2 "$home/goalguard/token" | tr '_-' '/+' | base64 -d 2>/dev/null) in
    *"\"name\":\"$INSTANCE\""*) return 0 ;;
  esac
  keep="Send the text of $home/goalguard/token as \"previous\" in the request, or remove that file to start afresh."
  set -- "$home"/goalguard/*/*.jsonl
  if [ -e "$1" ]; then
    printf 'goalguard: %s has unsent usage of another instance. Nothing was changed. %s\n' "$home" "$keep" >&2
    exit 1
  fi
  printf 'Note: %s was another instance until now.\n' "$home"
}

# The connector keeps totals here when the disk is full, which it may be by the time that it first runs.
set_space_aside() {
  [ ! -e "$1" ] || return 0
  (umask 077 && mkdir "$1" && printf "%${SPARE_BYTES}s" '' >"$1/free-first")
}

# Copies the certificates that curl trusted the gateway by, as the harness's Node reads neither variable.
keep_authorities() {
  given=${CURL_CA_BUNDLE:-${SSL_CERT_FILE:-}}
  case $URL in
    https:*) if [ -r "$given" ]; then put "$1" 600 "$(cat "$given")"; return; fi ;;
  esac
  rm -f "$1"
}

check_harness() {
  version=$(DSH_HOME=$home dsh --version 2>/dev/null </dev/null || true)
  if [ -z "$version" ] && [ -r "$home/$LAST_STARTED" ]; then
    version=$(sed -n 's/.*"version": *"\([^"]*\)".*/\1/p' "$home/$LAST_STARTED")
  fi
  if printf '%s\n' "$version" | grep -Eq "$TOO_OLD"; then
    printf 'goalguard: DeepSeek Harness %s %s\n' "$version" "$WOULD_NOT_START" >&2
    exit 1
  fi
}

main() {
  home=${DSH_HOME:-$HOME/.dsh}
  case $home in '~' | '~/'*) home=$HOME${home#?} ;; esac
  check_harness
  patch=$home/cordis.patch.yml
  if [ -L "$patch" ]; then patch=$(readlink -f "$patch"); fi
  text=$CREATED mode=644
  if [ -e "$patch" ]; then
    text=$(cat "$patch" && echo .)
    text=${text%.} mode=
    [ "$(printf '%s' "$text" | wc -c)" -eq "$(wc -c <"$patch")" ] || refuse "is not UTF-8 text"
  fi
  edit
  check_identity
  (umask 077 && mkdir -p "$home/goalguard")
  mkdir -p "$home/plugins/goalguard"
  put "$home/goalguard/token" 600 "$TOKEN"
  put "$home/goalguard/briefing.json" 600 "$BRIEFING"
  keep_authorities "$home/goalguard/ca.pem"
  set_space_aside "$home/goalguard/spare"
  copy_plugin "$home/plugins/goalguard"
  put "$patch" "$mode" "$text"
  printf 'Connected %s to %s as %s.\n' "$home" "$URL" "$INSTANCE"
  echo 'Start or restart the harness with that home. Type /guard in it to see its limits.'
}

# Nothing runs before this line, so a download that was cut short does nothing.
main
