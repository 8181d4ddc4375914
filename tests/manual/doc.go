// Package manual tests README.md, the pages in docs/ and the examples' READMEs. It checks their links, their
// YAML, their lists of codes and states, and each use of billet, scheduler and runtime-agent, and it runs
// their shell blocks.
//
// A page's sh and console blocks run in order in one bash, in a directory with copies of
// examples/ and deploy/. The page has a network and processes of its own, so its ports are
// nobody else's, and the names "head" and "new.internal" are on its loopback. That takes Linux.
// Every command must succeed. One that starts a daemon is left running, as in another terminal,
// once the daemon says that it is up. In a console block, the lines after a "$ " command must be
// among those that it prints, in order. Spacing is ignored, and "…" stands for any text.
//
// A YAML block must be a document, a task's fields, settings or a daemon's config file.
//
// HTML comments above a block change that, one mark in each:
//
//	<!-- not run: REASON -->        only parse its commands; leave YAML unread
//	<!-- file: NAME -->             write the block to that file
//	<!-- first: COMMANDS -->        run what the text takes for granted; it may span lines
//	<!-- needs: TOOL -->            skip the rest of the page without that program
//	<!-- afresh: REASON -->         stop all that the page has started, and keep its files
//	<!-- exits: CODE -->            expect that of the block's last command
//	<!-- stays up: TEXT -->         leave its last command running once that has printed TEXT
package manual
