import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Takes pairs of a URL and a bearer token, and prints what each of the JDK's two clients gets. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        for (int i = 0; i < args.length; i += 2) {
            var uri = URI.create(args[i]);
            var connection = uri.toURL().openConnection();
            connection.setRequestProperty("Authorization", "Bearer " + args[i + 1]);
            System.out.print(new String(connection.getInputStream().readAllBytes()));
            var request = HttpRequest.newBuilder(uri).header("Authorization", "Bearer " + args[i + 1]).build();
            System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
