name: Publish the site

on: workflow_dispatch

permissions:
  contents: write

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python run.py site --cpu --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Replace the branch gh-pages, from which GitHub Pages and Colab read
        run: |
          git checkout --orphan site
          git --work-tree=build/site add --all
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" commit --quiet --message "Build the site from $GITHUB_SHA"
          git push --force origin site:gh-pages
