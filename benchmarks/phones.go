// A stand-in for APNs that costs little CPU, and the plainest possible sender to compare with.
//
//	phones serve PEM_FILE           prints its port, then a line for each request
//	phones send  CA_FILE URL COUNT  makes that many requests, and nothing else
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const devices, inFlight = "/3/device/", 256

func main() {
	if os.Args[1] == "serve" {
		serve(os.Args[2])
	}
	count, err := strconv.ParseInt(os.Args[4], 10, 64)
	check(err)
	send(os.Args[2], os.Args[3], count)
}

// A line is the JSON array [microseconds since 1970, token, body].
func serve(pemFile string) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	fmt.Println(socket.Addr().(*net.TCPAddr).Port)
	lines := make(chan string, 100_000)
	go report(lines)
	check(http.ServeTLS(socket, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			token := strings.TrimPrefix(r.URL.Path, devices)
			lines <- fmt.Sprintf("[%d,%q,%s]\n", time.Now().UnixMicro(), token, body)
			w.Header().Set("apns-id", r.Header.Get("apns-id"))
		}
	}), pemFile, pemFile))
}

// Seldom, so that the reader does not wake for each request.
func report(lines chan string) {
	out := bufio.NewWriterSize(os.Stdout, 1<<16)
	for range time.Tick(40 * time.Millisecond) {
		for left := len(lines); left > 0; left-- {
			out.WriteString(<-lines)
		}
		check(out.Flush())
	}
}

func send(caFile, url string, count int64) {
	pem, err := os.ReadFile(caFile)
	check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}
	authorization := "bearer " + strings.Repeat("t", 200)

	push := func(number int64) {
		nid := fmt.Sprintf("00000000-0000-7000-8000-%012x", number)
		body, err := json.Marshal(map[string]map[string]any{
			"aps":   {"alert": map[string]string{"loc-key": "DM"}, "badge": 1, "sound": "default"},
			"plain": {"nid": nid, "kind": "dm", "workspace": "acme", "thread_id": "t", "count": 1},
		})
		check(err)
		address := fmt.Sprintf("%s%s%064x", url, devices, number)
		request, err := http.NewRequest(http.MethodPost, address, strings.NewReader(string(body)))
		check(err)
		request.Header.Set("authorization", authorization)
		request.Header.Set("apns-id", nid)
		request.Header.Set("apns-topic", "com.example.app")
		request.Header.Set("apns-push-type", "alert")
		answer, err := client.Do(request)
		check(err)
		check(answer.Body.Close())
	}

	push(0) // or each sender would open a connection of its own
	var started int64
	var running sync.WaitGroup
	running.Add(inFlight)
	for each := 0; each < inFlight; each++ {
		go func() {
			defer running.Done()
			for number := atomic.AddInt64(&started, 1); number < count; number = atomic.AddInt64(&started, 1) {
				push(number)
			}
		}()
	}
	running.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
