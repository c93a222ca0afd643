package org.apache.iceberg.rest;

import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/**
 * Iceberg's REST fixture. Arguments: PORT, then the backing catalog's properties as NAME=VALUE.
 *
 * <p>The fixture's own launcher listens on every interface, and its parts are private to this package.
 */
public final class LoopbackFixture {
  private LoopbackFixture() {}

  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>();
    for (int i = 1; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var backing = CatalogUtil.buildIcebergCatalog("reference", properties, new Configuration());
    var adapter = new RESTServerCatalogAdapter(new RESTCatalogServer.CatalogContext(backing, properties));
    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(adapter), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(routes);
    server.start();
    // Standard input closes when the parent ends, however it ends.
    System.in.transferTo(OutputStream.nullOutputStream());
    System.exit(0);
  }
}
