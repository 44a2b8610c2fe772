// Sallyport: makes Node's fetch, WebSocket, http and https use the proxy that the environment names.
'use strict';
