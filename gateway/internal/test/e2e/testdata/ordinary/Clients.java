import com.sun.net.httpserver.HttpServer;
import java.io.*;
import java.net.*;
import java.net.http.*;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.*;
import javax.net.ssl.*;

/** Uses each of the JVM's clients with no proxy setting, and prints what came of it. */
class Clients {
    public static void main(String[] args) throws Exception {
        trust("ca.pem");
        var client = HttpClient.newHttpClient();
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        server.createContext("/", exchange -> {
            exchange.sendResponseHeaders(200, 5);
            exchange.getResponseBody().write("local".getBytes());
            exchange.close();
        });
        server.start();
        var local = ":" + server.getAddress().getPort();
        String[] urls = {"http://" + args[0], "https://" + args[1], "http://localhost" + local, "http://127.0.0.1" + local, "https://other.example.org"};
        for (var url : urls) {
            var uri = URI.create(url + "/");
            show("URL", () -> new String(uri.toURL().openStream().readAllBytes()));
            show("HttpClient", () -> client.send(HttpRequest.newBuilder(uri).build(), HttpResponse.BodyHandlers.ofString()).body());
        }
        for (var url : new String[] {"ws://" + args[0], "wss://" + args[1]}) {
            show("WebSocket", () -> echo(client, url + "/ws"));
            show("WebSocket", () -> echo(HttpClient.newHttpClient(), url + "/ws")); // one that has kept no connection
        }
        show("own option", () -> System.getProperty("greeting"));
        show("home", () -> new File(System.getProperty("user.home"), "note").createNewFile());
        show("host", () -> InetAddress.getLocalHost().isLoopbackAddress());
        System.exit(0);
    }

    static String echo(HttpClient client, String url) throws Exception {
        var echo = new CompletableFuture<String>();
        client.newWebSocketBuilder().buildAsync(URI.create(url), new WebSocket.Listener() {
            public CompletionStage<?> onText(WebSocket socket, CharSequence text, boolean last) {
                echo.complete(text.toString());
                return null;
            }
        }).get().sendText("echo", true);
        return echo.get();
    }

    static void show(String name, Callable<Object> attempt) {
        try {
            System.out.println(name + ": " + attempt.call());
        } catch (Exception error) {
            System.out.println(name + ": " + error.getMessage());
        }
    }

    static void trust(String file) throws Exception {
        var store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        store.setCertificateEntry("test", CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(file)));
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        SSLContext.setDefault(context);
    }
}
