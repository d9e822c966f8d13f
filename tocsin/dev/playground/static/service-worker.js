importScripts("/v1/client/service-worker.js");
