# shellcheck shell=bash disable=SC2154
# Renaming a tree from the folder `staging` into `target`. transfer.sh sets both.
#
# The tree is `item`. Files for folders that the target has already may lie loose beside it, under numbers, which saves
# making and removing those folders. The file `places` then has a record "NUMBER PATH" for each such file, and
# "d,MODE,TIME PATH" for each such folder. A NUL ends each record.

# Makes the folders read-only again that _merge has made writable.
_relock() {
    ((${#unlocked[@]} == 0)) || printf '%s\0' "${unlocked[@]}" | xargs -0 chmod u-w
}

_group_of() { _describe "$1" | awk '{print $6}'; }

# _inherit_group FROM TO gives all in FROM the group and set-group-id bit that it would have got in the folder TO.
_inherit_group() {
    local from=$1 to=$2 group bit=g+s
    if [[ -g $to ]]; then
        group=$(_group_of "$to")
        [[ ! -g $from || $(_group_of "$from") != "$group" ]] || return
    else
        [[ -g $from ]] || return
        group=$(id -g) bit=g-s
    fi
    chgrp -hR "$group" "$from" && find "$from" -type d -exec chmod "$bit" {} +
} 2>/dev/null

# _merge FROM TO PREFIX renames FROM to TO or, if both are folders, its contents. PREFIX is their place in the tree.
_merge() {
    local from=$1 to=$2 prefix=$3 child name files=()
    if ! _exists "$to"; then
        # Moving a folder writes its "..", so it must be writable. If another copy gets there first, the two are merged.
        if [[ -w $from ]]; then
            _move "$from" "$to" && return
        else
            chmod u+w "$from" && _move "$from" "$to" && chmod u-w "$to" && return
        fi
        _exists "$to" || exit
    fi
    _is_folder "$to" || _fail 'File exists' "$prefix"
    cr_reopen "$to"
    _inherit_group "$from" "$to"
    if [[ ! -w $from ]]; then
        chmod u+w "$from"
        # An earlier copy of a read-only folder is read-only too.
        [[ -w $to || ! -O $to ]] || { chmod u+w "$to" && unlocked[${#unlocked[@]}]=$to; }
    fi
    for child in "$from"/*; do
        name=${child:${#from}+1} # To strip a pattern would take bash quadratic time.
        [[ -w $to ]] || { _is_folder "$child" && _exists "$to/$name"; } || _fail 'Permission denied' "$prefix$name"
        if _is_folder "$child"; then
            _merge "$child" "$to/$name" "$prefix$name/"
        elif _is_folder "$to/$name"; then
            _fail 'Is a directory' "$prefix$name"
        else
            files[${#files[@]}]=$child
        fi
    done
    # shellcheck disable=SC2016
    ((${#files[@]} == 0)) || printf '%s\0' "${files[@]}" | xargs -0 sh -c 'mv -f "$@" "$0"' "$to/" || exit
}

# Renames the files for ordinary folders, where `mv` would take a process for each folder. It leaves all else in
# `item`, with whatever it could not rename, so only _merge deals with groups, read-only folders and errors.
_merge_plain_files() {
    # shellcheck disable=SC2016
    _perl -e 'my ($staging, $target) = @ARGV;
        my (%plain, %omitted, @made);

        # The group that a folder passes on, if any.
        sub group { $_[2] & 02000 ? $_[5] : -1 }
        my $group = group(stat $staging);

        sub parent { substr $_[0], 0, rindex $_[0], "/" }

        # Whether the target has a folder here, behind no link, that passes on the group which staged files have.
        # Opening it makes NFS look at its names anew.
        sub is_plain {
            my ($path) = @_;
            $plain{$path} //= ($path eq "." || is_plain(parent($path)))
                && lstat("$target/$path") && -d _ && group(lstat _) == $group && opendir(my $open, "$target/$path") || 0;
        }

        sub make_omitted {
            my ($path) = @_;
            my $fields = delete $omitted{$path} or return;
            make_omitted(parent($path));
            mkdir "$staging/item/$path", $fields->[0] or die ": $!\n";
            push @made, [$fields->[1], "$staging/item/$path"];
        }

        # Renames loose files into the target, and returns those that it cannot.
        sub place { grep { !is_plain(parent($_->[1])) || !rename "$staging/$_->[0]", "$target/$_->[1]" } @_ }

        sub merge {
            my ($path) = @_;
            is_plain($path) && opendir my $folder, "$staging/item/$path" or return;
            my @children = map "$path/$_", grep $_ ne "." && $_ ne "..", readdir $folder;
            closedir $folder;
            for my $child (@children) {
                if (lstat "$staging/item/$child" and -d _) { merge($child) }
                else { rename "$staging/item/$child", "$target/$child" }
            }
            rmdir "$staging/item/$path" if $path ne ".";
        }

        umask 0;
        $/ = "\0";
        if (-e "$staging/places") {
            open my $places, "<", "$staging/places" or die ": $!\n";
            my @loose;
            for (<$places>) {
                chomp;
                my ($name, $path) = split / /, $_, 2;
                if ($name =~ /^d,(.*),(.*)/) { $omitted{$path} = [$1, $2] } else { push @loose, [$name, $path] }
            }
            # A rename mostly waits for the disk, so many are shared among four processes.
            my $share = @loose < 256 ? @loose : 1 + int @loose / 4;
            my %shares;
            while (@loose > $share and defined(my $child = fork)) {
                my @files = splice @loose, -$share;
                exit(place(@files) ? 1 : 0) if !$child;
                $shares{$child} = \@files;
            }
            my @left = place(@loose);
            for my $child (keys %shares) {
                next if waitpid($child, 0) > 0 && !$?;
                # All of a failed share is left, but for the files that are gone. 2 is ENOENT.
                push @left, grep { lstat "$staging/$_->[0]" or $! != 2 } @{$shares{$child}};
            }
            for (@left) {
                my ($name, $path) = @$_;
                make_omitted(parent($path));
                rename "$staging/$name", "$staging/item/$path" or die ": $!\n";
            }
            utime $_->[0], $_->[0], $_->[1] for @made;
        }
        merge(".");' "$staging" "$target"
}

# Puts the staged tree in its place. The client sends loose files only to a host that has Perl.
_put_tree() {
    if [[ -e $staging/places ]]; then
        _merge_plain_files || exit
    elif [[ -d $target ]]; then
        _merge_plain_files 2>/dev/null
    fi
    _merge "$staging/item" "$target" ''
}
