importScripts("TOCSIN_URL/v1/client/service-worker.js");
