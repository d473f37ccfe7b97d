# The project that release 0.3 wrote this history for. Fixed dates give its commits the same ids each time.
export GIT_AUTHOR_DATE='1798742027 +0000' GIT_COMMITTER_DATE='1798742027 +0000'
before_the_session() {
    git init -qb main; seq 5 | tee a b >c; git add -A; git commit -qm first
    echo stashed work >>c
}
stash() { git stash -q; }
the_persons_work() { echo their line >>a; echo found >found; printf '\377plan\n' >notes; chmod 755 notes; ln -s a link; }
the_agents_work() { echo my line >>b; rm notes link; }
