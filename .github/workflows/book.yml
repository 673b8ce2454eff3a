name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  REPOSITORY: ${{ github.server_url }}/${{ github.repository }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        part: # all of `make test` and `make test-more`
          - lint test-library
          - test-book
          - test-library-more
          - site test-book-more
          - test-jax test-gpu
          - test-oldest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run ${{ matrix.part }}

  colab:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Ubuntu refuses an unprivileged user the private network that notebook 53's servers run in.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-colab

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: publish
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make site
      # A branch, and not a Pages artifact, since Colab opens notebooks only from a branch.
      - name: Push the site to gh-pages
        run: |
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git checkout --orphan gh-pages
          git read-tree --empty
          git --work-tree build/site add --all
          git commit --quiet --message "Build the site from $GITHUB_SHA"
          git push --force origin gh-pages
