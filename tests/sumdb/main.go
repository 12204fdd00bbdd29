// Checks a ledger's checkpoint, tiles and proofs with the Go checksum database's own note and tlog packages.
//
//	sumdb-check LEDGER_VKEY LEDGER_URL WITNESS_URL EARLIER_CHECKPOINT PROOF...
package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

const headBytes = 73

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func require(holds bool, what string) {
	if !holds {
		log.Panicf("not so: %s", what)
	}
}

func get(url string) []byte {
	response := must(http.Get(url))
	defer response.Body.Close()
	require(response.StatusCode == http.StatusOK, url+" answers")
	return must(io.ReadAll(response.Body))
}

func open(signed []byte, key note.Verifier) tlog.Tree {
	lines := strings.Split(must(note.Open(signed, note.VerifierList(key))).Text, "\n")
	require(lines[0] == key.Name(), "the origin is the key's name")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func parseHashes(lines []string) (hashes []tlog.Hash) {
	for _, line := range lines {
		hashes = append(hashes, must(tlog.ParseHash(line)))
	}
	return hashes
}

// tiles is a tlog.TileReader. tlog-tiles leaves the height out of Go's paths, and calls data tiles entries.
type tiles string

func (tiles) Height() int { return 8 }

func (tiles) SaveTiles([]tlog.Tile, [][]byte) {}

func (url tiles) ReadTiles(wanted []tlog.Tile) (bodies [][]byte, _ error) {
	for _, tile := range wanted {
		path := strings.NewReplacer("tile/8/data/", "tile/entries/", "tile/8/", "tile/").Replace(tile.Path())
		bodies = append(bodies, get(string(url)+"/"+path))
	}
	return bodies, nil
}

// checkEntries holds every entry bundle against the hash tiles, which the reader holds against the checkpoint.
func checkEntries(source tiles, tree tlog.Tree, hashes tlog.HashReader) {
	for first := int64(0); first < tree.N; first += 256 {
		var indexes []int64
		for n := first; n < tree.N && n < first+256; n++ {
			indexes = append(indexes, tlog.StoredHashIndex(0, n))
		}
		bundle := must(source.ReadTiles([]tlog.Tile{{H: 8, L: -1, N: first / 256, W: len(indexes)}}))[0]
		for _, leaf := range must(hashes.ReadHashes(indexes)) {
			length := int(binary.BigEndian.Uint16(bundle))
			require(length == headBytes && tlog.RecordHash(bundle[2:2+length]) == leaf, "an entry makes its leaf hash")
			bundle = bundle[2+length:]
		}
		require(len(bundle) == 0, "a bundle ends with its last entry")
	}
}

// checkProof checks both paths of an event proof, and returns the tree that it leads to.
func checkProof(proof []byte, key note.Verifier) tlog.Tree {
	header, signed, _ := bytes.Cut(proof, []byte("\n\n"))
	lines, tree := strings.Split(string(header), "\n"), open(signed, key)
	extra := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra ")))
	position := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
	check(tlog.CheckRecord(parseHashes(lines[3:]), tree.N, tree.Hash, position, tlog.RecordHash(extra[:headBytes])))

	hash := func(at int) tlog.Hash { return *(*tlog.Hash)(extra[at:]) }
	number := func(at int) int64 { return int64(binary.BigEndian.Uint64(extra[at:])) }
	var path tlog.RecordProof
	for at := headBytes + 40; at < len(extra); at += tlog.HashSize {
		path = append(path, hash(at))
	}
	check(tlog.CheckRecord(path, number(33), hash(41), number(headBytes), hash(headBytes+8)))
	return tree
}

func main() {
	key, source, witness := must(note.NewVerifier(os.Args[1])), tiles(os.Args[2]+"/log"), os.Args[3]
	tree := open(get(string(source)+"/checkpoint"), key)
	hashes := tlog.TileHashReader(tree, source)
	checkEntries(source, tree, hashes)

	earlier := []tlog.Tree{open(must(os.ReadFile(os.Args[4])), key)}
	for _, file := range os.Args[5:] {
		earlier = append(earlier, checkProof(must(os.ReadFile(file)), key))
	}
	for _, old := range earlier {
		route := fmt.Sprintf("%s/%x/consistency/%d/%d", witness, sha256.Sum256([]byte(key.Name())), old.N, tree.N)
		check(tlog.CheckTree(parseHashes(strings.Fields(string(get(route)))), tree.N, tree.Hash, old.N, old.Hash))
		check(tlog.CheckTree(must(tlog.ProveTree(tree.N, old.N, hashes)), tree.N, tree.Hash, old.N, old.Hash))
	}
	fmt.Printf("sumdb accepts the checkpoint, %d entries, %d event proofs and their consistency\n", tree.N, len(earlier)-1)
}
